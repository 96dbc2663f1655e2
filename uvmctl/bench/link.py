"""Measures a physical GPU's link with pinned and plain memory, to set beside the cost profiles."""

import ctypes
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import typer

from uvmctl.cli.common import print_table
from uvmctl.errors import exit_on_error, printable
from uvmctl.workloads import cuda
from uvmctl.workloads.device import require_idle
from uvmctl.workloads.program import WORD

_BYTES = 2 << 30
_PAGE = 4096
_BLOCKS = 1024
_SHUFFLE = 2_654_435_761
_CHASED_LOADS = 20_000
_REPEATS = 5


def _best_s(gpu: cuda.Gpu, action: Callable[[], None]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        action()
        gpu.wait()
        times.append(time.perf_counter() - start)
    return min(times)


def _figures(gpu: cuda.Gpu) -> Iterator[tuple[str, str, float]]:
    kernels = gpu.load(Path(__file__).with_suffix(".cu"), {"touch", "chase"})
    pinned, plain = gpu.allocate_pinned(_BYTES), gpu.allocate_plain(_BYTES)
    values = np.frombuffer(memoryview((ctypes.c_byte * _BYTES).from_address(pinned)), np.int32)
    values[:] = 0

    def touch_s(size: int, stride: int, jump: int = 1, writes: bool = False) -> float:
        arguments = pinned, _BYTES // WORD, size // WORD, stride // WORD, jump, writes
        return _best_s(gpu, partial(gpu.launch, kernels["touch"], _BLOCKS, arguments))

    for name, copy in (("to the GPU", gpu.upload), ("to the host", gpu.download)):
        yield f"copy {name}", "link_gb_s", _BYTES / _best_s(gpu, partial(copy, plain, values)) / 1e9
    yield "remote reads", "remote_gb_s", _BYTES / touch_s(128, 128) / 1e9
    yield "remote writes", "remote_gb_s", _BYTES / touch_s(128, 128, writes=True) / 1e9
    yield "32 B of every 128", "remote_request_ns", touch_s(32, 128) / (_BYTES / 128) * 1e9
    shuffled_s = touch_s(32, _PAGE, _SHUFFLE)
    yield "32 B of every page, shuffled", "remote_page_ns", shuffled_s / (_BYTES / _PAGE) * 1e9
    chase = partial(gpu.launch, kernels["chase"], 1, (pinned, _PAGE // WORD, _CHASED_LOADS))
    yield "one load at a time", "remote_latency_ns", _best_s(gpu, chase) / _CHASED_LOADS * 1e9


def main(device: int = 0) -> None:
    require_idle(device)
    gpu = cuda.Gpu(device)
    with gpu.context():
        rows = [[name, constant, f"{value:,.1f}"] for name, constant, value in _figures(gpu)]
    print_table([[printable(gpu.name), "constant", "measured"], *rows], right_from=2)


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
