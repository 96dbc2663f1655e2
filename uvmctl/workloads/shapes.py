"""The sizes and inputs that several workloads have in common."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from uvmctl.workloads import graph as graphs
from uvmctl.workloads.program import Buffers, Launch, fit, noise, steering
from uvmctl.workloads.stream import WARP_THREADS

RANDOM_DEGREE = 8

# As in workloads/row_pairs.h.
_TILE = 128
_SLAB = 1024
# Smaller jobs have fewer tiles, so that the rows stay long.
_ALL_TILES_FOOTPRINT = 192 << 20


def square_system(
    footprint: int, matrices: Sequence[str], vectors: Sequence[str]
) -> tuple[int, Buffers]:
    """The order, in whole warps, and the buffers of square matrices and their vectors."""

    def buffers(warps: int) -> Buffers:
        n = warps * WARP_THREADS
        return dict.fromkeys(matrices, noise(n, n)) | dict.fromkeys(vectors, noise(n))

    warps = fit(footprint, buffers)
    return warps * WARP_THREADS, buffers(warps)


def row_pairs(
    footprint: int, tiles: tuple[int, int], buffers: Callable[[int, int, int], Buffers]
) -> tuple[Buffers, Launch, dict[str, int]]:
    """Sizes workloads/row_pairs.h. `buffers` gives A, B and C from m, n and the depth."""
    scale = min(footprint / _ALL_TILES_FOOTPRINT, 1)
    m, n = (max(int(count * scale), 2) * _TILE for count in tiles)
    depth = fit(footprint, lambda slabs: buffers(m, n, slabs * _SLAB)) * _SLAB
    launch = Launch("pair_rows", ("A", "B", "C", m, n, depth))
    return buffers(m, n, depth), launch, {"rows_of_a": m, "rows_of_b": n, "depth": depth}


def read_or_draw_graph(input_file: Path | None, nodes: int) -> graphs.Graph:
    """The user's graph, else a uniform random one of that many nodes."""
    if input_file:
        return graphs.read(input_file)
    nodes = max(nodes, 1)
    ends = np.random.default_rng(0).integers(nodes, size=(2, nodes * RANDOM_DEGREE))
    return graphs.from_edges(nodes, *ends)


def compressed_rows(graph: graphs.Graph) -> Buffers:
    return {
        "row_starts": steering(lambda: graph.row_starts, graph.nodes + 1),
        "columns": steering(lambda: graph.columns, graph.entries),
    }
