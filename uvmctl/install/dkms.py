"""Our DKMS package. DKMS strips, signs, compresses and installs the module, and runs depmod.

The package holds its own copy of the code that builds, owned by root. So a rebuild neither needs
nor trusts the virtual environment from which uvmctl was installed.
"""

import os
import shlex
import sys
from importlib.metadata import version as version_of
from pathlib import Path

from uvmctl import cache, tools
from uvmctl.driver import stock
from uvmctl.driver.kernel import Kernel
from uvmctl.errors import UvmctlError
from uvmctl.install import files
from uvmctl.resources import DRIVER_PATCHES, KMOD_BUILD, PACKAGE

MODULE_NAME = "nvidia-uvm-uvmctl"

_SOURCES = Path("/usr/src")
_TREE = files.DKMS_TREE / "uvmctl"
_MAIN = b"from uvmctl.install import rebuild\n\nrebuild.main()\n"


def _python() -> str:
    """The system's, if it is new enough. RHEL 9 and Ubuntu 22.04 offer a newer one beside it."""
    for python in [Path("/usr/bin/python3"), *sorted(Path("/usr/bin").glob("python3.[1-9][0-9]"))]:
        if (
            python.exists()
            and not tools.attempt(str(python), "-IS", "-c", "import tomllib").returncode
        ):
            return str(python)
    return str(Path(sys.executable).resolve())


class Package:
    """This uvmctl, as DKMS will keep it."""

    def __init__(self) -> None:
        code = [
            file for part in (".", "driver", "install") for file in (PACKAGE / part).glob("*.py")
        ]
        data = [*cache.files_under(DRIVER_PATCHES), *cache.files_under(KMOD_BUILD)]
        self._contents = {
            **{file.relative_to(PACKAGE.parent): file.read_bytes() for file in sorted(code)},
            **{file.relative_to(DRIVER_PATCHES.parent): file.read_bytes() for file in data},
        }
        self.version = f"{version_of('uvmctl')}.{cache.digest(*self._contents.values())[:8]}"
        self.folder = _SOURCES / f"uvmctl-{self.version}"
        self._python = _python()
        self.refresh_command = shlex.join([self._python, "-I", "-B", str(self.folder), "refresh"])

    def write(self) -> None:
        settings = (KMOD_BUILD / "dkms.conf").read_text().replace("@VERSION@", self.version)
        settings = settings.replace("@PYTHON@", self._python)
        own = {Path("__main__.py"): _MAIN, Path("dkms.conf"): settings.encode()}
        for name, content in (self._contents | own).items():
            files.write(self.folder / name, content)


def versions() -> list[str]:
    return [
        path.name.removeprefix("uvmctl-") for path in _SOURCES.glob(f"uvmctl-*.{'[0-9a-f]' * 8}")
    ]


def _installed_files(kernel: Kernel) -> list[Path]:
    """Each distribution's DKMS has its own idea of the folder."""
    patterns = (f"{folder}/{MODULE_NAME}.ko*" for folder in ("updates/dkms", "updates", "extra"))
    return [file for pattern in patterns for file in kernel.modules.glob(pattern)]


def _is_indexed(kernel: Kernel) -> bool:
    index = kernel.modules / "modules.dep"
    return index.exists() and f"/{MODULE_NAME}.ko" in index.read_text()


def installed_module(kernel: Kernel) -> Path | None:
    return next(iter(_installed_files(kernel)), None) if _is_indexed(kernel) else None


def installed_build_id(kernel: Kernel) -> str | None:
    module = installed_module(kernel)
    return stock.module_field(module, "uvmctl_build_id") if module else None


def is_current(version: str, kernel: Kernel, build_id: str) -> bool:
    active = (link.readlink().parts[0] for link in _TREE.glob(f"kernel-{kernel.release}-*"))
    return version in active and installed_build_id(kernel) == build_id


def build(version: str, kernel: Kernel) -> Path:
    """Returns the signed module. Whatever a killed build left is thrown away first."""
    built = _TREE / version / kernel.release
    log = _TREE / version / "build/make.log"
    files.remove_tree(built)
    files.remove_tree(log.parent)
    result = tools.attempt("dkms", "build", "-m", "uvmctl", "-v", version, "-k", kernel.release)
    if result.returncode:
        output = log.read_text(errors="replace") if log.exists() else result.stderr
        raise UvmctlError(
            f"DKMS could not build the module for Linux {kernel.release}; its log is above.\n"
            "If the stock module builds, report this with `uvmctl doctor --bundle`.",
            log="\n".join(output.splitlines()[-30:]),
        )
    return next(built.glob(f"*/module/{MODULE_NAME}.ko*"))


def install(version: str, kernel: Kernel) -> None:
    tools.run("dkms", "install", "--force", "-m", "uvmctl", "-v", version, "-k", kernel.release)
    (files.FAILURES / kernel.release).unlink(missing_ok=True)
    if kernel.release == os.uname().release:
        files.FALLBACK.unlink(missing_ok=True)


def remove_module(kernel: Kernel) -> None:
    for file in _installed_files(kernel):
        file.unlink()
    if _is_indexed(kernel):
        tools.run("depmod", kernel.release)


def remove(version: str) -> None:
    # DKMS gives up on a tree that a kill left half written.
    if (_TREE / version).exists():
        tools.attempt("dkms", "remove", "-m", "uvmctl", "-v", version, "--all")
    files.remove_tree(_TREE / version)
    files.remove_tree(_SOURCES / f"uvmctl-{version}")


def remove_all() -> None:
    for version in versions():
        remove(version)
    files.remove_tree(_TREE)
    for modules in Path("/lib/modules").glob("*"):
        remove_module(Kernel(Path("/"), modules.name))
