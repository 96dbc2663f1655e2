"""y = aAx + bBx for two square matrices."""

from pathlib import Path

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Launch, Program
from uvmctl.workloads.shapes import square_system

ALPHA, BETA = 2, 3


def reference(data: Arrays) -> Arrays:
    return {"y": ALPHA * (data["A"] @ data["x"]) + BETA * (data["B"] @ data["x"])}


def build(footprint: int, _input: Path | None) -> Program:
    n, buffers = square_system(footprint, ["A", "B"], ["x", "y"])
    launches = [Launch("sum_products", ("A", "B", "x", "y", n, ALPHA, BETA))]
    return Program(buffers, launches, reference, {"matrix_order": n})


WORKLOAD = Workload("The sum of two matrices' products with one vector", build)
