"""y = A'(Ax) for a square float32 matrix, with one thread per output element."""

import math
from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Job, Workload
from uvmctl.workloads.stream import BUFFER_ALIGNMENT, WARP_THREADS, Stream

FLOAT = 4
BLOCK_THREADS = 256
VECTORS = 3


def plan(footprint: int, _input: Path | None) -> Job:
    matrix_bytes = max(footprint - VECTORS * BUFFER_ALIGNMENT, 0)
    n = max(math.isqrt(matrix_bytes // FLOAT) // WARP_THREADS, 1) * WARP_THREADS
    row_bytes, warp_bytes = n * FLOAT, WARP_THREADS * FLOAT
    stream = Stream()

    # tmp = Ax. Each thread walks its own row, so all of A is in use at once.
    i = np.arange(n)
    cta, thread = np.divmod(i, BLOCK_THREADS)
    share = row_bytes // BLOCK_THREADS  # of x, which each block stages in shared memory
    stream.add(kernel=0, cta=cta, thread=thread, buffer="x", offset=thread * share, size=share)
    stream.add(kernel=0, cta=cta, thread=thread, buffer="A", offset=i * row_bytes, size=row_bytes)
    stream.add(kernel=0, cta=cta, thread=thread, buffer="tmp", offset=i * FLOAT, size=FLOAT, op="w")

    # y = A'tmp. Each thread walks a column; a warp's reads coalesce, so one thread stands for it.
    j = np.arange(0, n, WARP_THREADS)
    cta, thread = np.divmod(j, BLOCK_THREADS)
    stream.add(kernel=1, cta=cta, thread=thread, buffer="tmp", offset=0, size=row_bytes)
    stream.add(
        kernel=1,
        cta=cta,
        thread=thread,
        buffer="A",
        offset=j * FLOAT,
        size=warp_bytes,
        stride=row_bytes,
        count=n,
    )
    stream.add(
        kernel=1, cta=cta, thread=thread, buffer="y", offset=j * FLOAT, size=warp_bytes, op="w"
    )
    return Job(stream, {"matrix_order": n})


WORKLOAD = Workload("A matrix by a vector, then its transpose by the result", plan)
