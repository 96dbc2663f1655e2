"""y = A'(Ax) for a square matrix."""

from pathlib import Path

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Launch, Program
from uvmctl.workloads.shapes import square_system


def reference(data: Arrays) -> Arrays:
    return {"y": (data["A"] @ data["x"]) @ data["A"]}


def build(footprint: int, _input: Path | None) -> Program:
    n, buffers = square_system(footprint, ["A"], ["x", "tmp", "y"])
    launches = [
        Launch("multiply_rows", ("A", "x", "tmp", n, False)),
        Launch("multiply_columns", ("A", "tmp", "y", n, False)),
    ]
    return Program(buffers, launches, reference, {"matrix_order": n})


WORKLOAD = Workload("A matrix by a vector, then its transpose by the result", build)
