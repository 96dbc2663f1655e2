"""Training with an offloaded optimiser: the GPU finds gradients and the CPU applies them."""

from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Arrays, Buffers, Launch, Program, fit, noise, zeros

WIDTH = 8192  # elements to a piece: 32 KiB
STEPS = 3


def buffers(pieces: int) -> Buffers:
    given = dict.fromkeys(("weights", "inputs", "targets"), noise(pieces, WIDTH))
    return given | {"gradients": zeros(pieces, WIDTH), "loss": zeros(STEPS)}


def reference(data: Arrays) -> Arrays:
    weights, loss = data["weights"], []
    for _ in range(STEPS):
        errors = weights * data["inputs"] - data["targets"]
        loss.append(np.square(errors).sum(dtype=np.float64))
        weights = weights - errors * data["inputs"] / 2
    return {"weights": weights, "loss": np.array(loss)}


def build(footprint: int, _input: Path | None) -> Program:
    pieces = fit(footprint, buffers)
    launches = []
    for step in range(STEPS):
        launches += [
            Launch("find_gradients", (*buffers(pieces), pieces, WIDTH, step)),
            Launch("descend", ("weights", "gradients", pieces, WIDTH), on_host=True),
        ]
    return Program(buffers(pieces), launches, reference, {"steps": STEPS})


WORKLOAD = Workload("The GPU and the CPU take turns on the same arrays", build)
