"""Every file that an install adds, outside DKMS's own tree. Each write is all or nothing."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uvmctl import progress
from uvmctl.errors import UvmctlError
from uvmctl.resources import KMOD_BUILD

DKMS_TREE = Path("/var/lib/dkms")
SCRIPTS = Path("/usr/lib/uvmctl")
FAILURES = Path("/var/lib/uvmctl")  # a file per kernel, which says why it has no module
RUNTIME = Path("/run/uvmctl")
FALLBACK = RUNTIME / "fallback"  # written by the loader

# kmod reads its files in the order of their names, and obeys the first install rule.
RULE = Path("/etc/modprobe.d/00-uvmctl.conf")

_UNIT = Path("/etc/systemd/system/uvmctl-refresh.service")
_UNIT_LINK = _UNIT.parent / "multi-user.target.wants" / _UNIT.name
_OVERRIDES = Path("/etc/dkms")
# DKMS looks for the script under the package's source, wherever that is.
_OVERRIDE = f': "${{POST_INSTALL:={"../" * 7}..{SCRIPTS}/refresh $kernelver}}" # uvmctl\n'


@contextmanager
def exclusive() -> Iterator[None]:
    if os.geteuid() != 0:
        raise UvmctlError("Changing the driver needs root. Use sudo.")
    mask = os.umask(0o022)
    RUNTIME.mkdir(exist_ok=True)
    lock = os.open(RUNTIME / "install.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.set_inheritable(lock, True)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.announce("Waiting for another install or rebuild to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)
        os.umask(mask)


def _draft(path: Path) -> Path:
    """Always the same name, so that a later run can clear it. No tool reads such a file."""
    return path.with_name(f".{path.name}.uvmctl-new")


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with _draft(path).open("wb") as draft:
        os.fchmod(draft.fileno(), mode)
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    _draft(path).replace(path)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _draft(path).unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def write_rule(stock_name: str) -> None:
    """An initramfs may hold a copy of the rule, and then has no loader."""
    write(SCRIPTS / "load", (KMOD_BUILD / "load").read_bytes(), 0o755)
    write(SCRIPTS / "mask" / RULE.name, b"")
    rules = [
        f"install {name} if [ -x {SCRIPTS}/load ]; "
        f"then {SCRIPTS}/load {name} {stock_name} $CMDLINE_OPTS; "
        f"else modprobe --ignore-install {stock_name} $CMDLINE_OPTS; fi\n"
        for name in dict.fromkeys(["nvidia-uvm", stock_name])
    ]
    write(RULE, "".join(["# `uvmctl driver uninstall` removes this.\n", *rules]).encode())


def remove_rule() -> None:
    _remove(RULE)


def _edit_override(path: Path, wanted: bytes) -> None:
    """The administrator's own lines stay. Ours is first, so theirs need not end in a newline."""
    path = path.resolve()
    before = path.read_bytes() if path.exists() else b""
    after = wanted + before.replace(_OVERRIDE.encode(), b"")
    if after:
        write(path, after, path.stat().st_mode & 0o777 if before else 0o644)
    elif before:
        path.unlink()


def hook_nvidias_packages() -> None:
    for package in DKMS_TREE.glob("nvidia*"):
        if any(package.glob("*/source/nvidia-uvm")) or any(package.glob("*/source/kernel-open")):
            _edit_override(_OVERRIDES / f"{package.name}.conf", _OVERRIDE.encode())


def write_triggers(refresh_command: str) -> None:
    # It always succeeds: no upgrade may fail on our account.
    script = f'#!/bin/sh\n{refresh_command} "${{1:-$(uname -r)}}" || true\n'
    write(SCRIPTS / "refresh", script.encode(), 0o755)
    hook_nvidias_packages()
    if _UNIT_LINK.parent.is_dir():
        write(_UNIT, (KMOD_BUILD / _UNIT.name).read_bytes())
        if not _UNIT_LINK.is_symlink():
            _UNIT_LINK.symlink_to(_UNIT)


def remove_triggers() -> None:
    _remove(_UNIT_LINK)
    _remove(_UNIT)
    for override in _OVERRIDES.glob("nvidia*.conf"):
        _edit_override(override, b"")
    for draft in _OVERRIDES.glob(_draft(Path("*")).name):
        draft.unlink()


def remove_own_folders() -> None:
    remove_tree(SCRIPTS)
    remove_tree(FAILURES)
    FALLBACK.unlink(missing_ok=True)
