"""The Hellinger distance between each row of A and each row of B, all of them distributions."""

from pathlib import Path

import numpy as np

from uvmctl.workloads import shapes
from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Array, Arrays, Buffer, Buffers, Program, zeros

TILES = (20, 8)


def distributions(count: int, depth: int) -> Buffer:
    def make(random: np.random.Generator) -> Array:
        # Rows differ in skew, or long ones would all be the same distance apart.
        values = random.random((count, depth), np.float32)
        values **= random.uniform(1, 4, (count, 1)).astype(np.float32)
        values /= values.sum(axis=1, keepdims=True)
        return values

    return Buffer((count, depth), make)


def buffers(m: int, n: int, depth: int) -> Buffers:
    return {"A": distributions(m, depth), "B": distributions(n, depth), "C": zeros(m, n)}


def reference(data: Arrays) -> Arrays:
    return {"C": np.sqrt(1 - np.sqrt(data["A"]) @ np.sqrt(data["B"]).T)}


def build(footprint: int, _input: Path | None) -> Program:
    sized, launch, details = shapes.row_pairs(footprint, TILES, buffers)
    return Program(sized, [launch], reference, details)


WORKLOAD = Workload("Distances between all pairs of rows of two matrices", build)
