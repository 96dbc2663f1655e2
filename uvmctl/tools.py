"""Runs the system's programs, and says which package a missing one is in."""

import os
import shutil
import subprocess
from pathlib import Path

from uvmctl.errors import UvmctlError

_PACKAGES = {
    "apt-cache": "apt",
    "apt-get": "apt",
    "busybox": "busybox-static",
    "depmod": "kmod",
    "dpkg-deb": "dpkg",
    "modinfo": "kmod",
    "modprobe": "kmod",
    "qemu-system-x86_64": "qemu-system-x86",
    "xz": "xz-utils",
}


def find(program: str) -> str:
    path = shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if path is None:
        package = _PACKAGES.get(program, program)
        raise UvmctlError(f"{program} is not installed. Run: sudo apt-get install {package}")
    return path


def attempt(
    program: str, *arguments: str | Path, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [find(program), *arguments],
        cwd=cwd,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )


def run(program: str, *arguments: str | Path, cwd: Path | None = None) -> str:
    result = attempt(program, *arguments, cwd=cwd)
    if result.returncode:
        raise UvmctlError(
            f"{program} failed with status {result.returncode}; its output is above.",
            log=result.stderr or result.stdout,
        )
    return result.stdout
