"""Scales one array in place, three times over: x = a * x."""

from pathlib import Path

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Buffers, Launch, Program, fit, noise

PASSES = 3
FACTOR = 3
WIDTH = 4096  # elements to a warp: 16 KiB


def buffers(pieces: int) -> Buffers:
    return {"x": noise(pieces, WIDTH)}


def reference(data: Arrays) -> Arrays:
    return {"x": data["x"] * FACTOR**PASSES}


def build(footprint: int, _input: Path | None) -> Program:
    pieces = fit(footprint, buffers)
    launches = [Launch("scale", ("x", pieces, WIDTH, FACTOR))] * PASSES
    return Program(buffers(pieces), launches, reference, {"passes": PASSES})


WORKLOAD = Workload("Three streaming passes over one array", build)
