"""Cross-section lookups of neutron transport, through a unionised energy grid."""

import mmap
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import (
    WORD,
    Array,
    Arrays,
    Buffer,
    Buffers,
    Launch,
    Program,
    fit,
    steering,
    zeros,
)

NUCLIDES = 68
CHANNELS = 5
BYTES_PER_LOOKUP = 72 << 10  # of footprint
MIN_LOOKUPS = 1000

# Each is a first nuclide and a count: one fuel of many nuclides, and simpler ones.
MATERIALS = np.array([(0, 34), (34, 4), (36, 5), (38, 4), (40, 20), (48, 20), (56, 6), (60, 8)])

MAP_NORESERVE = 0x4000


def merged_grid(points: int) -> Array:
    """Rising energies in [0, 1). Nuclide k owns every NUCLIDES-th of them, from the k-th."""
    grid = np.random.default_rng(0).random(points * NUCLIDES, np.float32)
    grid.sort()
    return grid


def index_rows(merged: Array, points: int) -> Array:
    """For these points of the merged grid, the interval of each nuclide's table that holds them."""
    places: Array = merged.astype(np.int32)[:, None] - np.arange(NUCLIDES, dtype=np.int32)
    places //= NUCLIDES
    return places.clip(0, points - 2, out=places)


def sparse_index(merged: Array, points: int) -> Array:
    """The index with only these rows filled in. The other pages take no memory."""
    size = points * NUCLIDES * NUCLIDES * WORD
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
    with suppress(OSError):  # a kernel without huge pages refuses the advice
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    index = np.frombuffer(pages, np.int32).reshape(-1, NUCLIDES)
    index[merged] = index_rows(merged, points)
    return index


def reference(data: Arrays) -> Arrays:
    """Searches each nuclide's own table, with no use of the merged grid or its index."""
    sections = np.zeros(data["sections"].shape)
    first, count = data["materials"].T
    for nuclide, table in enumerate(data["tables"]):
        amounts = data["densities"][nuclide] * ((first <= nuclide) & (nuclide < first + count))
        for channel in range(CHANNELS):
            values = np.interp(data["energies"], table[:, 0], table[:, 1 + channel])
            sections[:, channel] += amounts * values
    return {"sections": sections}


def buffers(points: int, lookups: int) -> Buffers:
    grid = cache(lambda: merged_grid(points))

    def energies() -> Array:
        """Within the range that every nuclide's table covers."""
        low, high = grid()[NUCLIDES], grid()[-NUCLIDES - 1]
        return np.random.default_rng(1).uniform(low, high, lookups).astype(np.float32)

    def materials() -> Array:
        return np.random.default_rng(2).choice(MATERIALS, lookups)

    def tables(random: np.random.Generator) -> Array:
        values = random.random((NUCLIDES, points, 1 + CHANNELS), np.float32)
        values[:, :, 0] = grid().reshape(points, NUCLIDES).T
        return values

    return {
        "energies": steering(energies, lookups),
        "materials": steering(materials, lookups, 2),
        "grid": steering(grid, points * NUCLIDES),
        "index": Buffer(
            (points * NUCLIDES, NUCLIDES),
            lambda _: index_rows(np.arange(points * NUCLIDES), points),
            lambda: sparse_index(np.searchsorted(grid(), energies(), "right") - 1, points),
        ),
        "densities": Buffer((NUCLIDES,), lambda random: random.random(NUCLIDES)),
        "tables": Buffer((NUCLIDES, points, 1 + CHANNELS), tables),
        "sections": zeros(lookups, CHANNELS),
    }


def build(footprint: int, _input: Path | None) -> Program:
    lookups = max(footprint // BYTES_PER_LOOKUP, MIN_LOOKUPS)
    points = fit(footprint, lambda points: buffers(points, lookups))
    sized = buffers(points, lookups)
    launch = Launch("look_up", (*sized, lookups, NUCLIDES, points))
    details = {"lookups": lookups, "nuclides": NUCLIDES, "grid_points": points * NUCLIDES}
    return Program(sized, [launch], reference, details)


WORKLOAD = Workload("A search in an energy grid, then gathers from many tables", build)
