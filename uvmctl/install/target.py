"""What the module must be built from for one installed kernel, or why it cannot be."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uvmctl.driver import build, patching, source, stock
from uvmctl.driver import kernel as kernels
from uvmctl.driver.kernel import Kernel
from uvmctl.driver.source import DriverSource
from uvmctl.driver.stock import StockDriver
from uvmctl.errors import UvmctlError


@dataclass(frozen=True)
class Target:
    kernel: Kernel
    driver: StockDriver
    source: DriverSource

    @cached_property
    def build_id(self) -> str:
        """Raises if the series does not fit."""
        with source.as_dkms_builds_it(self.source, self.kernel.release) as tree:
            patching.check_fit(tree.root)
            return build.identify(tree, self.kernel, self.driver.symbols)

    def build(self) -> Path:
        with source.as_dkms_builds_it(self.source, self.kernel.release) as tree:
            return build.build(tree, self.kernel, self.driver.symbols).module


def check_fit(installed: DriverSource, kernel: Kernel) -> None:
    with source.as_dkms_builds_it(installed, kernel.release) as tree:
        patching.check_fit(tree.root)


def open_driver(kernel: Kernel) -> StockDriver:
    drivers = stock.installed(kernel)
    if not drivers:
        raise UvmctlError(
            f"NVIDIA's driver is not installed for Linux {kernel.release}.\n"
            "Install its open flavour, or with no GPU, try `uvmctl demo`."
        )
    if not drivers[0].is_open:
        raise UvmctlError(stock.PROPRIETARY)
    return drivers[0]


def check_headers(kernel: Kernel) -> None:
    if not kernel.has_headers:
        raise UvmctlError(kernels.no_headers(kernel.release))


def find(release: str, root: Path = Path("/")) -> Target:
    kernel = Kernel(root, release)
    driver = open_driver(kernel)
    check_headers(kernel)
    return Target(kernel, driver, source.of_release(str(driver.version), root))
