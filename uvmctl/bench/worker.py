"""In the guest: measures a run for each line of JSON that it reads, and answers with a line."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from uvmctl.control.client import Driver
from uvmctl.errors import UvmctlError, exit_on_error
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.observe import Monitor
from uvmctl.workloads import runner
from uvmctl.workloads.stream import ROW, Rows

_GPUS = Path("/sys/kernel/debug/uvmctl/gpus")


def _read_rows(path: Path) -> Rows:
    with path.open("rb") as file:
        rows = np.fromfile(file, ROW)
        # Cached files would break up the memory in which the driver looks for huge pages.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return rows


def _mean_sharing() -> float:
    header, row = map(str.split, _GPUS.read_text().splitlines())
    return int(row[header.index("mean_sharing_percent")]) / 100


def _measure(run: dict[str, Any]) -> dict[str, Any]:
    if run["policy"]:
        Driver().set_policy(run["policy"], run["values"])
    with SoftGpu() as gpu, Monitor() as monitor:
        rows = _read_rows(Path(run["rows"]))
        # On NVIDIA's own module a monitor needs a kprobe, which would slow the emulator.
        if run["policy"]:
            monitor.sample()
        result = runner.measure(gpu, run["buffers"], rows, run["mode"], run["cap_s"])
        result["verdict"] = monitor.sample().processes[0].verdict if run["policy"] else None
        result["mean_sharing"] = _mean_sharing() if run["policy"] else None
        gpu.verify_in_place()
    return result | {"verified": True}


def main() -> None:
    for line in sys.stdin:
        try:
            answer = _measure(json.loads(line))
        except UvmctlError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    with exit_on_error():
        main()
