"""Runs one workload on a physical GPU, times it and checks its result."""

import ctypes
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from uvmctl import nvml
from uvmctl.errors import UvmctlError
from uvmctl.observe import energy
from uvmctl.resources import WORKLOADS
from uvmctl.text import format_bytes
from uvmctl.workloads import catalog, cuda, host
from uvmctl.workloads.program import WORD, Array, Launch, Program, agrees, footprint_of
from uvmctl.workloads.stream import BUFFER_ALIGNMENT, allocated

Mode = Literal["managed", "prefetch", "zerocopy", "plain"]

# At 300% this leaves the GPU 1 GiB, so that one batch of faults does not span most of it.
DEFAULT_FOOTPRINT = 3 << 30

_PROC = Path("/proc")
# Of the GPU's free memory, since a workload may land a little over the footprint asked for.
_USABLE_SHARE = 0.9
# The buffers, the reference result, and the copy that is compared with it.
_HOST_COPIES = 3
# In /proc/PID/stat: a child of kthreadd, and its two CPU times. NVIDIA's threads serve faults, and
# the policies' background work runs on the kernel's shared workers.
_DRIVER_THREAD = re.compile(r"\d+ \((?:UVM |kworker/).*\) \S 2(?: \S+){9} (\d+) (\d+) ")


def available() -> bool:
    """Whether cuda-python, the driver and at least one GPU are there."""
    try:
        cuda.Gpu(0)
    except UvmctlError:
        return False
    return True


def require_idle(device: int) -> None:
    """Refuses a GPU that other processes use: they would change the times, and suffer too."""
    uuid = cuda.Gpu(device).uuid  # NVML numbers GPUs differently
    with nvml.session(f"tell who uses GPU {device}") as library:

        def describe(pid: int) -> str:
            try:
                return f"{Path(library.nvmlSystemGetProcessName(pid)).name} ({pid})"
            except library.NVMLError:  # it has ended, or is in another container
                return f"process {pid}"

        handle = library.nvmlDeviceGetHandleByUUID(uuid)
        users = [
            *library.nvmlDeviceGetComputeRunningProcesses(handle),
            *library.nvmlDeviceGetGraphicsRunningProcesses(handle),
        ]
        others = [describe(pid) for pid in sorted({u.pid for u in users} - {os.getpid()})]
    if others:
        raise UvmctlError(
            f"GPU {device} is in use by {', '.join(others)}.\nWait, or choose another --device."
        )


def _driver_cpu_s() -> dict[Path, float]:
    """By thread. Empty if kernel threads are hidden, as in a container."""
    seconds = {}
    for stat in _PROC.glob("[0-9]*/stat"):
        with suppress(OSError):
            if match := _DRIVER_THREAD.match(stat.read_text(errors="replace")):
                seconds[stat] = (int(match[1]) + int(match[2])) / os.sysconf("SC_CLK_TCK")
    return seconds


class _Stopwatch:
    """Adds up wall time, and the CPU time of this process and of the driver's threads."""

    def __init__(self) -> None:
        self.wall_s = 0.0
        self.cpu_s: float | None = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        before = _driver_cpu_s()
        wall, own = time.perf_counter(), time.process_time()
        yield
        self.wall_s += time.perf_counter() - wall
        own, after = time.process_time() - own, _driver_cpu_s()
        if self.cpu_s is None or not after:
            self.cpu_s = None
        else:
            self.cpu_s += own + sum(now - before.get(thread, 0) for thread, now in after.items())


class _Job:
    """A program's buffers and kernels on one GPU."""

    def __init__(self, gpu: cuda.Gpu, name: str, program: Program, mode: Mode) -> None:
        self._gpu, self._program, self._mode = gpu, program, mode
        self._host = host.Kernels(name)
        launches = [launch for launch in program.launches if not launch.on_host]
        self._blocks = {launch: self._host.blocks(launch) for launch in launches}
        self._kernels = gpu.load(WORKLOADS / name / "kernel.cu", {each.kernel for each in launches})
        # Whole blocks, or CUDA would pack the small buffers into one, unlike in the lab.
        self._sizes = {name: allocated(each.words * WORD) for name, each in program.buffers.items()}
        self._addresses: dict[str, int] = {}
        self._types: dict[str, np.dtype[Any]] = {}

    def allocate(self) -> None:
        gpu = self._gpu
        allocate = gpu.allocate_plain if self._mode == "plain" else gpu.allocate_managed
        for name, size in self._sizes.items():
            self._addresses[name] = allocate(size)
            if self._mode == "zerocopy":
                gpu.keep_on_host(self._addresses[name], size)

    def write(self, name: str, values: Array) -> None:
        self._types[name] = values.dtype
        if self._mode == "plain":
            self._gpu.upload(self._addresses[name], values)
        else:
            # By the CPU, so that the pages start out on the host.
            ctypes.memmove(self._addresses[name], values.ctypes.data, values.nbytes)

    def read(self, name: str) -> Array:
        values = np.empty(self._program.buffers[name].shape, self._types[name])
        if self._mode == "plain":
            self._gpu.download(self._addresses[name], values)
        else:
            ctypes.memmove(values.ctypes.data, self._addresses[name], values.nbytes)
        return values

    def run(self, launch: Launch) -> float:
        """Returns the seconds until it has finished."""
        start = time.perf_counter()
        if self._mode == "prefetch":
            for name in launch.buffers:
                self._gpu.prefetch(self._addresses[name], self._sizes[name], to_host=launch.on_host)
        if launch.on_host:
            self._gpu.wait()
            self._run_on_host(launch)
        else:
            arguments = launch.values(self._addresses)
            self._gpu.launch(self._kernels[launch.kernel], self._blocks[launch], arguments)
        self._gpu.wait()
        return time.perf_counter() - start

    def _run_on_host(self, launch: Launch) -> None:
        if self._mode != "plain":
            self._host.run_in_place(launch, self._addresses)
            return
        copies = {name: self.read(name) for name in launch.buffers}
        self._host.run_in_place(launch, {name: each.ctypes.data for name, each in copies.items()})
        for name, values in copies.items():
            self.write(name, values)


def _require_host_memory(footprint: int) -> None:
    match = re.search(r"MemAvailable: +(\d+) kB", (_PROC / "meminfo").read_text())
    if match and (free := int(match[1]) << 10) < _HOST_COPIES * footprint:
        raise UvmctlError(
            f"Running and checking {format_bytes(footprint)} of buffers takes "
            f"{format_bytes(_HOST_COPIES * footprint)} of host memory, but {format_bytes(free)} "
            "is available.\nFree some, or use a smaller footprint."
        )


def _leave_free(gpu: cuda.Gpu, footprint: int, wanted: float) -> int:
    """Takes up all of the GPU's free memory beyond `wanted`. Returns what is left."""
    free = gpu.free_bytes()
    if wanted > free:
        raise UvmctlError(
            f"{format_bytes(footprint)} of buffers at this ratio need {format_bytes(wanted)} of "
            f"GPU memory, but {format_bytes(free)} is free.\nRaise --oversub, or use less data."
        )
    if excess := int(free - wanted) // BUFFER_ALIGNMENT * BUFFER_ALIGNMENT:
        gpu.allocate_plain(excess)  # never evicted, unlike managed memory
    return gpu.free_bytes()


def run(
    name: str,
    device: int,
    oversub: float,
    input_file: Path | None,
    footprint: int | None = None,
    mode: Mode = "managed",
    before_launch: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """`oversub` is in percent, and "plain" ignores it. A wrong result sets `verified` to false.

    `before_launch` gets the GPU's UUID once the CUDA context exists, before any allocation.
    """
    if mode not in get_args(Mode):
        raise UvmctlError(f"There is no mode {mode!r}. Choose from: {', '.join(get_args(Mode))}")
    if not 0 < oversub < math.inf:
        raise UvmctlError(f"--oversub is {oversub}. Give a percentage above 0.")
    plain = mode == "plain"
    ratio = 1 if plain else oversub / 100
    workload = catalog.load(name, input_file)
    gpu = cuda.Gpu(device)
    if not (plain or gpu.pages_on_demand):
        raise UvmctlError(
            f"{gpu.name} cannot page managed memory here: that takes Linux and Pascal or later. "
            "Only --plain runs on it."
        )

    with gpu.context():
        if before_launch:
            before_launch(gpu.uuid)
        if footprint is None:
            footprint = min(DEFAULT_FOOTPRINT, int(gpu.free_bytes() * _USABLE_SHARE * ratio))
        program = workload.build(footprint, input_file)
        footprint = footprint_of(program.buffers)
        _require_host_memory(footprint)
        job = _Job(gpu, name, program, mode)  # its code takes GPU memory too
        memory = gpu.free_bytes() if plain else _leave_free(gpu, footprint, footprint / ratio)
        if plain and footprint > memory:
            raise UvmctlError(
                f"{format_bytes(footprint)} of plain buffers do not fit in the GPU's free "
                f"{format_bytes(memory)}. Use less data, or leave out --plain."
            )

        inputs, stopwatch = program.inputs(), _Stopwatch()
        expected = program.reference(inputs)
        with stopwatch.running():
            job.allocate()
        for buffer in program.buffers:
            job.write(buffer, inputs.pop(buffer))
        gpu.wait()
        meter = energy.Meter()
        with stopwatch.running():
            times = [(launch, job.run(launch)) for launch in program.launches]
        _, energy_j = meter.read([gpu.uuid])
        verified = all(agrees(job.read(buffer), values) for buffer, values in expected.items())

    return {
        "workload": name,
        "device": gpu.name,
        "gpu_uuid": gpu.uuid,
        "mode": mode,
        "clock": "measured",
        "oversub": round(100 * footprint / memory, 1),
        "footprint_bytes": footprint,
        "gpu_memory_bytes": memory,
        **program.details,
        "time_s": stopwatch.wall_s,
        "kernel_times_s": [seconds for launch, seconds in times if not launch.on_host],
        "host_cpu_s": stopwatch.cpu_s,
        "energy_j": energy_j,
        "verified": verified,
    }
