"""NVIDIA's own modules: those installed for a kernel, and those that are loaded."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uvmctl import tools
from uvmctl.driver.kernel import Kernel
from uvmctl.errors import UvmctlError

PROPRIETARY = (
    "This is the proprietary flavour of the driver. Linux does not let a module that links with it "
    "use tracepoints or debugfs, as uvmctl's does.\n"
    "Switch to the open flavour, which needs a Turing GPU or later."
)


def module_field(module: Path, field: str) -> str | None:
    return tools.attempt("modinfo", f"--field={field}", module).stdout.strip() or None


@dataclass(frozen=True)
class StockDriver:
    uvm: Path

    @property
    def uvm_name(self) -> str:
        """Debian renames the files, as in nvidia-current-open-uvm."""
        return self.uvm.name.partition(".ko")[0]

    @property
    def core(self) -> Path:
        return self.uvm.with_name(self.uvm.name.replace("-uvm", ""))

    @cached_property
    def version(self) -> str | None:
        return module_field(self.core, "version")

    @cached_property
    def is_open(self) -> bool:
        return "GPL" in (module_field(self.core, "license") or "")

    @cached_property
    def symbols(self) -> str:
        """nvidia.ko's interface to UVM, as a Module.symvers."""
        exports = tools.run("modprobe", "--show-exports", self.core)
        versions = sorted(re.findall(r"^(0x\w+)\s+(nvUvm\w+)$", exports, re.MULTILINE))
        if not versions:
            raise UvmctlError(f"{self.core} offers nothing to nvidia-uvm.\nReinstall the driver.")
        return "".join(f"{crc}\t{name}\tnvidia\tEXPORT_SYMBOL\t\n" for crc, name in versions)


def installed(kernel: Kernel) -> list[StockDriver]:
    """First the one that modprobe loads: Debian's rule names it, else depmod's order holds."""
    drivers = [StockDriver(file) for file in sorted(kernel.modules.rglob("nvidia*uvm.ko*"))]
    drivers = [driver for driver in drivers if driver.version]
    if len(drivers) < 2:
        return drivers
    configuration = tools.run("modprobe", "--showconfig", "--set-version", kernel.release)
    rules = re.findall(r"^install nvidia_uvm (?!.*uvmctl)(.*)", configuration, re.MULTILINE)
    named = " ".join(rules[:1]).split()
    return sorted(
        drivers,
        key=lambda d: (
            d.uvm_name not in named,
            *(folder not in d.uvm.parts for folder in ("updates", "extra")),
        ),
    )


def _read_sysfs(root: Path, name: str) -> str | None:
    try:
        return (root / "sys/module" / name).read_text().strip()
    except FileNotFoundError:
        return None


def loaded_version(root: Path = Path("/")) -> str | None:
    return _read_sysfs(root, "nvidia/version")


def loaded_is_proprietary(root: Path = Path("/")) -> bool:
    return "P" in (_read_sysfs(root, "nvidia/taint") or "")


def uvm_references(root: Path = Path("/")) -> int | None:
    """None if no nvidia-uvm is loaded."""
    count = _read_sysfs(root, "nvidia_uvm/refcnt")
    return None if count is None else int(count)


def loaded_build_id(root: Path = Path("/")) -> str | None:
    """None unless the loaded nvidia-uvm is ours."""
    return _read_sysfs(root, "nvidia_uvm/parameters/uvmctl_build_id")
