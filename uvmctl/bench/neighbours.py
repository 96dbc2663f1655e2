"""Times a job that fits, beside a neighbour that does or does not thrash.

Run: uvmctl lab run --gpu-memory 256M -- python -m uvmctl.bench.neighbours
"""

import multiprocessing
from typing import Any

import numpy as np

from uvmctl.control.client import Driver
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.workloads.stream import Stream

_PIECE = 64 << 10
_FORKING = multiprocessing.get_context("fork")


def scans(gpu: SoftGpu, percent: int, passes: int, compute_ns: int) -> Stream:
    pieces = np.arange(gpu.info().memory_bytes * percent // 100 // _PIECE)
    stream = Stream()
    launches = np.arange(passes)[:, None]
    offsets = pieces * _PIECE
    stream.add(
        kernel=launches, cta=pieces, buffer="x", offset=offsets, size=_PIECE, compute_ns=compute_ns
    )
    gpu.allocate(stream.buffers)
    return stream


def _neighbour(percent: int, compute_ns: int, started: Any) -> None:
    with SoftGpu() as gpu:
        # One call for all, or the modelled clock would run on while this process is in Python.
        stream = scans(gpu, percent, 100, compute_ns)
        started.set()
        while True:
            gpu.run(stream)


def measure(neighbour_percent: int, policy: str, protect_percent: int, passes: int) -> float:
    """The modelled seconds that a job of 40% takes, once its data is on the GPU."""
    driver, started = Driver(), _FORKING.Event()
    driver.set_policy(policy, {})
    compute_ns = 10**6 if neighbour_percent < 60 else 0
    neighbour = _FORKING.Process(target=_neighbour, args=(neighbour_percent, compute_ns, started))
    neighbour.start()
    try:
        with SoftGpu() as gpu:
            own = multiprocessing.current_process().pid
            driver.set_policy(policy, {}, own, protect_percent=protect_percent)
            stream = scans(gpu, 40, 2 * passes, 200_000)
            started.wait()
            return sum(gpu.run(stream).kernel_times_s[passes:])
    finally:
        neighbour.kill()
        neighbour.join()
        driver.switch_off()


def main() -> None:
    for policy in ("stock", "adaptive"):
        calm = measure(10, policy, 0, 20)
        for protect in (0, 45):
            slowdown = measure(200, policy, protect, 20) / calm
            print(f"{policy}, {protect}% protected: {slowdown:.2f} x {calm * 1e3:.1f} ms, modelled")


if __name__ == "__main__":
    main()
