"""Embedding bags: sums of rows of one table, whose popularity follows Zipf's law."""

from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import (
    Array,
    Arrays,
    Buffers,
    Launch,
    Program,
    fit,
    noise,
    steering,
    zeros,
)

WIDTH = 256  # elements to a row: 1 KiB
BAG_SIZE = 16
BATCHES = 8
BYTES_PER_LOOKUP = 2048  # of footprint

# A prime above any number of rows, so multiplying by it permutes them.
SCATTER = 2_654_435_761


def reference(data: Arrays) -> Arrays:
    pooled = np.zeros_like(data["pooled"])
    for members in data["ids"].T:
        pooled += data["table"][members]
    return {"pooled": pooled}


def build(footprint: int, _input: Path | None) -> Program:
    batch_bags = max(footprint // (BYTES_PER_LOOKUP * BAG_SIZE * BATCHES), 1)
    bags = batch_bags * BATCHES

    def buffers(rows: int) -> Buffers:
        def ids() -> Array:
            # A rank whose logarithm is uniform has a chance of about 1 / rank.
            ranks = (rows + 1.0) ** np.random.default_rng(0).random(bags * BAG_SIZE)
            return ranks.astype(np.int64) * SCATTER % rows

        return {
            "ids": steering(ids, bags, BAG_SIZE),
            "table": noise(rows, WIDTH),
            "pooled": zeros(bags, WIDTH),
        }

    rows = fit(footprint, buffers)
    launches = [
        Launch("pool_bags", ("ids", "table", "pooled", first, batch_bags, BAG_SIZE, WIDTH))
        for first in range(0, bags, batch_bags)
    ]
    details = {"table_rows": rows, "lookups": bags * BAG_SIZE, "batches": BATCHES}
    return Program(buffers(rows), launches, reference, details)


WORKLOAD = Workload("Skewed lookups in an embedding table, in batches", build)
