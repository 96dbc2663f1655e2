"""Which nvidia-uvm is installed and loaded, and if it is not ours, why."""

import os
from dataclasses import dataclass
from pathlib import Path

from uvmctl.driver import stock
from uvmctl.driver.kernel import Kernel
from uvmctl.install import dkms, files


@dataclass(frozen=True)
class Status:
    installed: bool
    kernel: str
    driver_version: str | None  # of the loaded nvidia.ko
    loaded: str | None  # "uvmctl" or "stock"
    loaded_build_id: str | None
    installed_build_id: str | None
    reason: str | None  # a cause and, on a second line, its remedy; None if ours is in force


def _reason(kernel: Kernel, installed_id: str | None) -> str | None:
    loaded_id, failure = stock.loaded_build_id(), files.FAILURES / kernel.release
    install = "Run: sudo uvmctl driver install"
    if not files.RULE.exists():
        if dkms.versions():
            return f"An install or uninstall was cut short.\n{install}, or uninstall"
        if loaded_id:
            return f"uvmctl's module is loaded, but only until the next boot.\n{install}"
        return f"uvmctl's module is not installed.\n{install}"
    if failure.exists():
        return failure.read_text()
    if installed_id is None:
        return f"uvmctl's module is not built for Linux {kernel.release}.\n{install}"
    if loaded_id == installed_id:
        return None
    if stock.uvm_references() is None:
        return (
            "No nvidia-uvm is loaded.\nCUDA loads it on first use, as does `modprobe nvidia-uvm`."
        )
    if loaded_id is None and files.FALLBACK.exists():
        return f"At the last load: {' '.join(files.FALLBACK.read_text().split())}\n{install}"
    return (
        "The installed build takes over when nvidia-uvm is next loaded, as at a boot.\n"
        "To swap it now, run: sudo uvmctl driver install"
    )


def read() -> Status:
    kernel = Kernel(Path("/"), os.uname().release)
    installed_id, loaded_id = dkms.installed_build_id(kernel), stock.loaded_build_id()
    return Status(
        installed=files.RULE.exists(),
        kernel=kernel.release,
        driver_version=stock.loaded_version(),
        loaded=None if stock.uvm_references() is None else "uvmctl" if loaded_id else "stock",
        loaded_build_id=loaded_id,
        installed_build_id=installed_id,
        reason=_reason(kernel, installed_id),
    )
