"""The DKMS package's two commands: `build RELEASE` for DKMS, `refresh RELEASE` on upgrades."""

import os
import shutil
import sys
from pathlib import Path

from uvmctl import progress
from uvmctl.driver import build
from uvmctl.driver.kernel import Kernel
from uvmctl.errors import UvmctlError, exit_on_error
from uvmctl.install import dkms, files, target


def refresh(version: str, release: str) -> None:
    """Leaves that kernel with a module that is current, or with none and the reason why."""
    kernel = Kernel(Path("/"), release)
    try:
        wanted = target.find(release)
        if not dkms.is_current(version, kernel, wanted.build_id):
            progress.announce(f"Building uvmctl's module for Linux {release}")
            dkms.build(version, kernel)
            dkms.install(version, kernel)
    except UvmctlError as error:
        dkms.remove_module(kernel)
        files.write(files.FAILURES / release, str(error).encode())
        progress.announce(f"Linux {release} will use NVIDIA's own nvidia-uvm. {error}")
        return
    (files.FAILURES / release).unlink(missing_ok=True)
    if release == os.uname().release and files.RULE.exists():
        files.write_rule(wanted.driver.uvm_name)


def main() -> None:
    package, action, release = sys.argv[:3]  # DKMS may append variables for make
    with exit_on_error():
        if action == "build":
            os.environ.setdefault("UVMCTL_CACHE", str(Path("cache").absolute()))
            shutil.copyfile(target.find(release).build(), build.MODULE)
            return
        with files.exclusive():
            if Path(package).exists():  # else it was uninstalled while we waited
                refresh(Path(package).name.removeprefix("uvmctl-"), release)
                files.hook_nvidias_packages()
