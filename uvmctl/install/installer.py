"""Install and uninstall, as steps that can each be cut short and run again.

The stock module's file is never touched, and the loader falls back to it. So whatever state a
kill leaves, `modprobe nvidia-uvm` gives a working module.
"""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uvmctl import progress, tools
from uvmctl.control.client import Driver
from uvmctl.driver import stock
from uvmctl.driver.kernel import Kernel
from uvmctl.errors import UvmctlError
from uvmctl.install import dkms, files, holders, rebuild, signing, swap, target

BUILD_TOOLS = ("dkms", "gcc", "make", "patch", "modprobe")


@dataclass(frozen=True)
class Step:
    description: str
    run: Callable[[], object]


def _run(steps: list[Step]) -> None:
    for number, step in enumerate(steps, 1):
        progress.announce(f"[{number}/{len(steps)}] {step.description}")
        step.run()


def check_not_wsl(release: str) -> None:
    if "microsoft" in release.lower():
        raise UvmctlError(
            "This is WSL, where Windows runs the GPU and there is no nvidia-uvm to replace.\n"
            "Use Linux natively, or in a virtual machine with the GPU passed through."
        )


def check_loaded_matches(version: str, root: Path = Path("/")) -> None:
    if stock.loaded_is_proprietary(root):
        raise UvmctlError("The proprietary driver is still loaded.\nReboot into the open one.")
    if (loaded := stock.loaded_version(root)) not in (None, version):
        raise UvmctlError(
            f"Driver {loaded} is loaded, but {version} is installed.\n"
            "Reboot first, or use `uvmctl driver install --next-boot`."
        )


def _newer_kernels(release: str) -> list[str]:
    """The next boot will probably be into one of these."""

    def order(name: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", name)))

    installed = (Kernel(Path("/"), path.name) for path in Path("/lib/modules").glob("*"))
    newer = [k for k in installed if order(k.release) > order(release) and stock.installed(k)]
    return sorted((kernel.release for kernel in newer), key=order)


class Installation:
    """Making one checks all that can be checked, and changes nothing."""

    def __init__(self, *, next_boot: bool) -> None:
        release = os.uname().release
        check_not_wsl(release)
        self.target = target.find(release)
        self.build_id = self.target.build_id
        for program in BUILD_TOOLS:
            tools.find(program)
        if signing.is_enforced() and signing.is_enrolled() is False:
            raise signing.not_enrolled()
        self._swaps = not next_boot and stock.loaded_build_id() != self.build_id
        if self._swaps:
            check_loaded_matches(self.target.source.version)
            swap.check_idle()
        self._package = dkms.Package()
        self._next_boot = next_boot
        self._refused = False

    def _build(self) -> None:
        module = dkms.build(self._package.version, self.target.kernel)
        if (built := stock.module_field(module, "uvmctl_build_id")) != self.build_id:
            raise UvmctlError(f"DKMS made build {built}, not {self.build_id}.\nTry again.")
        if signing.is_enforced() and stock.uvm_references() is not None:
            signing.check_accepted(module)

    def _follow_upgrades(self) -> None:
        files.write_triggers(self._package.refresh_command)
        for version in set(dkms.versions()) - {self._package.version}:
            dkms.remove(version)

    def _load(self) -> None:
        (swap.reload if self._swaps else swap.load)()
        self._refused = True
        if stock.loaded_build_id() != self.build_id:
            cause = files.FALLBACK.read_text() if files.FALLBACK.exists() else "Another was chosen."
            raise UvmctlError(
                "uvmctl's module did not load, so the install is undone and NVIDIA's own runs.\n"
                "See `uvmctl doctor`.",
                log=cause,
            )
        Driver().status()
        self._refused = False

    def steps(self) -> list[Step]:
        package, kernel, driver = self._package, self.target.kernel, self.target.driver
        steps = [Step(f"Copy uvmctl's DKMS package to {package.folder}", package.write)]
        if not dkms.is_current(package.version, kernel, self.build_id):
            steps += [
                Step(
                    f"Build and sign nvidia-uvm {driver.version} from {self.target.source.root}, "
                    "which takes a minute or two",
                    self._build,
                ),
                Step(
                    f"Install it for Linux {kernel.release}, beside {driver.uvm.name}",
                    lambda: dkms.install(package.version, kernel),
                ),
            ]
        steps += [
            Step("Have DKMS rebuild it for each new kernel or driver", self._follow_upgrades),
            Step(
                f"Have modprobe prefer it, in {files.RULE}",
                lambda: files.write_rule(driver.uvm_name),
            ),
        ]
        steps += [
            Step(
                f"Build and install it for Linux {release} too",
                partial(rebuild.refresh, package.version, release),
            )
            for release in _newer_kernels(kernel.release)
        ]
        if not self._next_boot:
            verb = "Swap the loaded nvidia-uvm for" if self._swaps else "Check that nvidia-uvm is"
            steps.append(Step(f"{verb} build {self.build_id}", self._load))
        return steps

    def run(self) -> None:
        """Under `files.exclusive`. An earlier install stays, unless the new module is refused."""
        was_installed = files.RULE.exists()
        try:
            _run(self.steps())
        except (UvmctlError, OSError):
            if self._refused or not was_installed:
                progress.announce("Undoing the install")
                _run(uninstall_steps(unload=self._refused))
            raise


def _return_to_stock() -> None:
    if stock.loaded_build_id() and holders.find():
        with contextlib.suppress(UvmctlError):  # it may speak another version's interface
            Driver().switch_off()
    elif stock.loaded_build_id():
        swap.reload()
    elif stock.uvm_references() is None and stock.loaded_version():
        swap.load()


def uninstall_steps(*, unload: bool = True) -> list[Step]:
    steps = [
        Step(f"Remove {files.RULE}", files.remove_rule),
        Step("Stop rebuilding on upgrades", files.remove_triggers),
        Step("Remove the DKMS package and its modules", dkms.remove_all),
        Step(f"Remove {files.SCRIPTS} and {files.FAILURES}", files.remove_own_folders),
    ]
    last = Step("Load NVIDIA's own nvidia-uvm, or if in use, switch to stock", _return_to_stock)
    return [*steps, last] if unload else steps


def uninstall() -> None:
    """Under `files.exclusive`."""
    _run(uninstall_steps())
