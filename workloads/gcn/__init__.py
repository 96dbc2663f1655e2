"""One aggregation of a graph convolutional network: Y = AX, sparse by dense, a warp per node."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from uvmctl.workloads import graph as graphs
from uvmctl.workloads.catalog import Job, Workload
from uvmctl.workloads.stream import BUFFER_ALIGNMENT, WARP_THREADS, Stream

WORD = 4  # float32 values, int32 indices
WARPS_PER_BLOCK = 8

# With no input: a uniform random graph, sized so that its features are about this wide.
RANDOM_WIDTH = 1024
RANDOM_DEGREE = 8


def _random_graph(footprint: int) -> graphs.Graph:
    nodes = max(footprint // (2 * RANDOM_WIDTH * WORD), 1)
    ends = np.random.default_rng(0).integers(nodes, size=(2, nodes * RANDOM_DEGREE))
    return graphs.from_edges(nodes, *ends)


def _allocated(size: int) -> int:
    return -(-size // BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT


def plan(footprint: int, input_file: Path | None) -> Job:
    graph = graphs.read(input_file) if input_file else _random_graph(footprint)
    graph_bytes = _allocated((graph.nodes + 1) * WORD) + 2 * _allocated(graph.entries * WORD)
    width = max((footprint - graph_bytes) // (2 * graph.nodes * WORD), 1)
    row_bytes = width * WORD
    stream = Stream()

    def touch(node: ArrayLike, buffer: str, offset: ArrayLike, size: ArrayLike) -> None:
        """A warp's lanes touch neighbouring bytes, so its first thread stands for them all."""
        cta, warp = np.divmod(node, WARPS_PER_BLOCK)
        stream.add(
            kernel=0,
            cta=cta,
            thread=warp * WARP_THREADS,
            buffer=buffer,
            offset=offset,
            size=size,
            op="w" if buffer == "Y" else "r",
        )

    nodes, degrees = np.arange(graph.nodes), np.diff(graph.row_starts)
    touch(nodes, "row_starts", nodes * WORD, 2 * WORD)
    for buffer in ("columns", "values"):
        touch(nodes, buffer, graph.row_starts[:-1] * WORD, degrees * WORD)
    touch(np.repeat(nodes, degrees), "X", graph.columns * row_bytes, row_bytes)
    touch(nodes, "Y", nodes * row_bytes, row_bytes)
    # X has a row for every node, also for the last ones if nothing points to them.
    stream.buffers["X"] = stream.buffers["Y"]
    return Job(stream, {"nodes": graph.nodes, "entries": graph.entries, "feature_width": width})


WORKLOAD = Workload(
    "Graph convolution: each node sums its neighbours' features",
    plan,
    input_kind="a graph, as Matrix Market or an edge list",
)
