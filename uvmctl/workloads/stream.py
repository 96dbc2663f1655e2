"""Access streams: what each thread of each launch touches, one strided run a row."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

HOST = -1
WARP_THREADS = 32
BUFFER_ALIGNMENT = 2 << 20

# struct softgpu_row
ROW = np.dtype(
    [
        *[(name, "<u8") for name in ("offset", "bytes", "stride")],
        *[("count", "<u4"), ("compute_ns", "<u4"), ("cta", "<i4")],
        *[("thread", "<u2"), ("buffer", "<u2"), ("op", "<u4"), ("kernel", "<u4")],
    ]
)
OPS = ("r", "w", "a")

Rows = NDArray[np.void]


def allocated(size: int) -> int:
    """The bytes that a buffer of this size takes up."""
    return max(-(-size // BUFFER_ALIGNMENT), 1) * BUFFER_ALIGNMENT


class Stream:
    def __init__(self) -> None:
        self.buffers: dict[str, int] = {}
        self._parts: list[Rows] = []

    @property
    def footprint(self) -> int:
        return sum(self.buffers.values())

    def reserve(self, buffer: str, size: int) -> None:
        """Makes the buffer, or grows it, to hold this many bytes."""
        self.buffers[buffer] = max(self.buffers.get(buffer, 0), allocated(size))

    def extend(self, rows: Rows) -> None:
        """Adds ready-made rows. They lie within reserved buffers, numbered in `buffers`' order."""
        self._parts.append(rows)

    def add(
        self,
        *,
        kernel: ArrayLike,
        cta: ArrayLike,
        buffer: str,
        offset: ArrayLike,
        size: ArrayLike,
        thread: ArrayLike = 0,
        stride: ArrayLike = 0,
        count: ArrayLike = 1,
        op: Literal["r", "w", "a"] = "r",
        compute_ns: ArrayLike = 0,
    ) -> None:
        """Adds a row for each element of the broadcast arguments, less those of size zero.

        A thread runs its rows in the order added. The `cta` HOST runs before its launch.
        """
        self.reserve(buffer, 0)
        columns = {
            **{"kernel": kernel, "cta": cta, "thread": thread, "offset": offset, "bytes": size},
            **{"stride": stride, "count": count, "compute_ns": compute_ns, "op": OPS.index(op)},
            "buffer": list(self.buffers).index(buffer),
        }
        rows: Rows = np.empty(np.broadcast_shapes(*map(np.shape, columns.values())), ROW)
        for name, values in columns.items():
            rows[name] = values
        rows = rows.reshape(-1)
        if not rows["bytes"].all():
            rows = rows[rows["bytes"] > 0]

        ends = rows["offset"] + rows["stride"] * (rows["count"] - 1) + rows["bytes"]
        self.reserve(buffer, int(ends.max(initial=0)))
        self.extend(rows)

    def rows(self) -> Rows:
        """A copy, by launch, block and thread. The host has one thread, whatever its rows say."""
        rows = np.concatenate([np.empty(0, ROW), *self._parts])
        rows["thread"][rows["cta"] == HOST] = 0
        return rows.take(np.lexsort((rows["thread"], rows["cta"], rows["kernel"])))

    def launches(self) -> Iterator[tuple[Rows, bool]]:
        """Yields each launch's rows, and whether they are the host's."""
        rows = self.rows()
        turns = rows["kernel"].astype(np.int64) * 2 + (rows["cta"] != HOST)
        for launch in np.split(rows, np.flatnonzero(np.diff(turns)) + 1):
            if len(launch):
                yield launch, bool(launch["cta"][0] == HOST)
