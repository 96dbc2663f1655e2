"""What a benchmark runs: a workload sized to the GPU, or a stream with the GPU sized to it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from uvmctl import cache
from uvmctl.errors import UvmctlError
from uvmctl.lab.machine import MIN_GPU_MEMORY, LabOptions
from uvmctl.text import format_bytes
from uvmctl.workloads import catalog
from uvmctl.workloads.stream import BUFFER_ALIGNMENT, Stream


@dataclass(frozen=True)
class Job:
    name: str
    oversub: int  # as asked
    options: LabOptions
    digest: str  # of the stream
    make_stream: Callable[[], Stream]


def from_workload(name: str, oversubs: list[int], options: LabOptions) -> list[Job]:
    workload, flop_ns = catalog.load(name), options.model().lane_flop_ns

    def job(oversub: int) -> Job:
        footprint = options.gpu_memory * oversub // 100
        digest = cache.digest(catalog.digest(name), str(footprint), str(flop_ns))
        return Job(
            name, oversub, options, digest, lambda: workload.plan(footprint, None, flop_ns).stream
        )

    return [job(oversub) for oversub in oversubs]


def from_file(path: Path, oversubs: list[int], options: LabOptions) -> list[Job]:
    from uvmctl.workloads import stream_file

    stream = stream_file.read(path)
    digest = cache.digest(stream.rows().tobytes(), str(list(stream.buffers.values())))

    def job(oversub: int) -> Job:
        memory = round(stream.footprint * 100 / oversub / BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT
        if memory < MIN_GPU_MEMORY:
            raise UvmctlError(
                f"{path} touches {format_bytes(stream.footprint)}, which at {oversub}% leaves the "
                f"GPU under its least memory, {format_bytes(MIN_GPU_MEMORY)}. Use a larger stream."
            )
        sized = dataclasses.replace(options, gpu_memory=memory, job_memory=stream.footprint)
        return Job(path.stem, oversub, sized, digest, lambda: stream)

    return [job(oversub) for oversub in oversubs]
