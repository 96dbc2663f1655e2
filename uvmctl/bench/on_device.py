"""Measures workloads on a physical GPU, in wall time. It sets policy for this process alone."""

import os

from uvmctl.bench.contenders import Setup
from uvmctl.bench.in_lab import Result
from uvmctl.control.client import Driver, UnpatchedError
from uvmctl.errors import UvmctlError
from uvmctl.workloads import device as devices

_UNKNOWN = ("floor_s", "faults", "h2d_bytes", "d2h_bytes", "remote_bytes")


class Device:
    def __init__(self, index: int) -> None:
        devices.require_idle(index)
        self._index = index
        self._driver: Driver | None
        try:
            self._driver = Driver()
        except UnpatchedError:
            self._driver = None

    def obstacle(self, setup: Setup) -> str | None:
        """Why the loaded module cannot run this. Under `stock`, the patched one is NVIDIA's."""
        if setup.module_parameters:
            return "it needs the module reloaded"
        if setup.policy and not self._driver:
            return "the loaded module is unpatched"
        return None

    def measure(self, workload: str, oversub: int, setup: Setup, memory: int | None) -> Result:
        if obstacle := self.obstacle(setup):
            raise UvmctlError(f"Cannot run {setup.name} on a device: {obstacle}.")
        driver, footprint = self._driver, memory and memory * oversub // 100
        before = driver.status().counters if driver else {}
        if driver:
            driver.set_policy(setup.policy or "stock", setup.values, pid=os.getpid())
        result = devices.run(workload, self._index, oversub, None, footprint, setup.mode)
        after = driver.status().counters if driver else {}
        counts = {key: after[key] - before[key] if key in after else None for key in _UNKNOWN}
        return {**counts, **result, "clock": "measured", "truncated": False}
