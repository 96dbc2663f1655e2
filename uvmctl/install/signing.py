"""Whether the kernel will accept the key with which DKMS signs."""

import re
from pathlib import Path

from uvmctl import tools
from uvmctl.errors import UvmctlError

_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_DEFAULT_CERTIFICATES = ("var/lib/shim-signed/mok/MOK.der", "var/lib/dkms/mok.pub")


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def secure_boot(root: Path = Path("/")) -> bool:
    return _read(root / _SECURE_BOOT)[4:] == b"\1"  # after four bytes of attributes


def lockdown(root: Path = Path("/")) -> str:
    match = re.search(rb"\[(\w+)\]", _read(root / "sys/kernel/security/lockdown"))
    return match[1].decode() if match else "none"


def is_enforced(root: Path = Path("/")) -> bool:
    enforced = _read(root / "sys/module/module/parameters/sig_enforce").startswith(b"Y")
    return enforced or lockdown(root) != "none"


def certificate(root: Path = Path("/")) -> Path:
    files = [
        root / "etc/dkms/framework.conf",
        *sorted(root.glob("etc/dkms/framework.conf.d/*.conf")),
    ]
    settings = b"\n".join(map(_read, files)).decode(errors="replace")
    if chosen := re.findall(r"^\s*mok_certificate=[\"']?([^\"'\s]+)", settings, re.MULTILINE):
        return Path(chosen[-1])
    ubuntus, others = (root / name for name in _DEFAULT_CERTIFICATES)
    return ubuntus if ubuntus.exists() else others


def is_enrolled(root: Path = Path("/")) -> bool | None:
    """None if mokutil cannot tell. Its exit status differs between versions."""
    if not tools.which("mokutil"):
        return None
    answer = tools.attempt("mokutil", "--test-key", certificate(root))
    text = answer.stdout + answer.stderr
    if re.search(r"already (enrolled|in db|in the built-in|in kernel)", text, re.IGNORECASE):
        return True
    return False if re.search(r"not enrolled|enrollment request", text) else None


def not_enrolled(root: Path = Path("/")) -> UvmctlError:
    return UvmctlError(
        "This kernel loads only signed modules, and does not trust the key with which DKMS signs.\n"
        f"Run `sudo mokutil --import {certificate(root)}`, then reboot and confirm at the console."
    )


def check_accepted(module: Path) -> None:
    """While an nvidia-uvm is loaded: the kernel checks the signature, and then finds it there."""
    answer = tools.attempt("insmod", module).stderr
    if re.search(r"[Kk]ey (was rejected|not available)|Operation not permitted", answer):
        raise not_enrolled()
