"""Updates one quarter of an array again and again, and a little of the rest; then moves on."""

from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import (
    WORD,
    Array,
    Arrays,
    Buffers,
    Launch,
    Program,
    fit,
    noise,
    steering,
)

WIDTH = 8192  # elements to a piece: 32 KiB
PHASES = 4
LAUNCHES_PER_PHASE = 4
HOT_PER_COLD = 16


def picks_per_launch(hot: int) -> int:
    return hot + hot // HOT_PER_COLD


def buffers(hot: int) -> Buffers:
    pieces, launches = hot * PHASES, PHASES * LAUNCHES_PER_PHASE

    def picks() -> Array:
        random, chosen = np.random.default_rng(0), []
        for launch in range(launches):
            cold = hot + random.choice(pieces - hot, picks_per_launch(hot) - hot, replace=False)
            from_start = random.permutation(np.concatenate([np.arange(hot), cold]))
            chosen.append((launch // LAUNCHES_PER_PHASE * hot + from_start) % pieces)
        return np.array(chosen)

    return {"picks": steering(picks, launches, picks_per_launch(hot)), "x": noise(pieces, WIDTH)}


def reference(data: Arrays) -> Arrays:
    visits = np.bincount(data["picks"].ravel(), minlength=len(data["x"]))
    return {"x": data["x"] + visits.astype(np.float32)[:, None]}


def build(footprint: int, _input: Path | None) -> Program:
    hot = fit(footprint, buffers)
    count = picks_per_launch(hot)
    launches = [
        Launch("visit", ("picks", "x", launch * count, count, WIDTH))
        for launch in range(PHASES * LAUNCHES_PER_PHASE)
    ]
    details = {"phases": PHASES, "hot_bytes": hot * WIDTH * WORD}
    return Program(buffers(hot), launches, reference, details)


WORKLOAD = Workload("A hot quarter of an array, which moves between launches", build)
