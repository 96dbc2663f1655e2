"""The two products of a biconjugate gradient step: s = A'r, then q = Ap."""

from pathlib import Path

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Launch, Program
from uvmctl.workloads.shapes import square_system


def reference(data: Arrays) -> Arrays:
    return {"s": data["r"] @ data["A"], "q": data["A"] @ data["p"]}


def build(footprint: int, _input: Path | None) -> Program:
    n, buffers = square_system(footprint, ["A"], ["r", "s", "p", "q"])
    launches = [
        Launch("multiply_columns", ("A", "r", "s", n, False)),
        Launch("multiply_rows", ("A", "p", "q", n, False)),
    ]
    return Program(buffers, launches, reference, {"matrix_order": n})


WORKLOAD = Workload("A matrix's transpose by one vector, then the matrix by another", build)
