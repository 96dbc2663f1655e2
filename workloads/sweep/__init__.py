"""Scales one array in place, three times over: x = a * x."""

from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Job, Workload
from uvmctl.workloads.stream import WARP_THREADS, Stream

PASSES = 3
WARPS_PER_BLOCK = 8
WARP_BYTES = 4096


def plan(footprint: int, _input: Path | None) -> Job:
    warp = np.arange(max(footprint // WARP_BYTES, 1))
    stream = Stream()
    for launch in range(PASSES):
        # A warp's lanes touch neighbouring bytes, so its first thread stands for them all.
        stream.add(
            kernel=launch,
            cta=warp // WARPS_PER_BLOCK,
            thread=warp % WARPS_PER_BLOCK * WARP_THREADS,
            buffer="x",
            offset=warp * WARP_BYTES,
            size=WARP_BYTES,
            op="w",
        )
    return Job(stream, {"passes": PASSES})


WORKLOAD = Workload("Three streaming passes over one array", plan)
