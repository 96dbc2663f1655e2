"""x1 += Ay1, then x2 += A'y2."""

from pathlib import Path

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Launch, Program
from uvmctl.workloads.shapes import square_system


def reference(data: Arrays) -> Arrays:
    return {"x1": data["x1"] + data["A"] @ data["y1"], "x2": data["x2"] + data["y2"] @ data["A"]}


def build(footprint: int, _input: Path | None) -> Program:
    n, buffers = square_system(footprint, ["A"], ["x1", "y1", "x2", "y2"])
    launches = [
        Launch("multiply_rows", ("A", "y1", "x1", n, True)),
        Launch("multiply_columns", ("A", "y2", "x2", n, True)),
    ]
    return Program(buffers, launches, reference, {"matrix_order": n})


WORKLOAD = Workload("Adds a matrix's product to one vector, and its transpose's to another", build)
