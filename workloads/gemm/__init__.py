"""C = 2AB' + 3C, where A and B have long rows."""

from pathlib import Path

from uvmctl.workloads import shapes
from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Buffers, Program, noise

TILES = (12, 12)


def buffers(m: int, n: int, depth: int) -> Buffers:
    return {"A": noise(m, depth), "B": noise(n, depth), "C": noise(m, n)}


def reference(data: Arrays) -> Arrays:
    return {"C": 2 * (data["A"] @ data["B"].T) + 3 * data["C"]}


def build(footprint: int, _input: Path | None) -> Program:
    sized, launch, details = shapes.row_pairs(footprint, TILES, buffers)
    return Program(sized, [launch], reference, details)


WORKLOAD = Workload("A dense matrix product, by tiles", build)
