"""Needleman-Wunsch: the best score for aligning each pair of prefixes of two sequences."""

from pathlib import Path

import numpy as np

from uvmctl.workloads.catalog import Workload
from uvmctl.workloads.program import Array, Arrays, Buffer, Buffers, Launch, Program, fit

TILE = 256
GAP = 2  # the penalty for skipping a letter
LETTERS = 20


def buffers(n: int) -> Buffers:
    def similarity(random: np.random.Generator) -> Array:
        substitutions = random.integers(-4, 6, (LETTERS, LETTERS), np.int32)
        pairs: Array = substitutions[np.ix_(*random.integers(LETTERS, size=(2, n)))]
        return pairs

    def borders(_: np.random.Generator) -> Array:
        scores = np.zeros((n + 1, n + 1), np.int32)
        scores[0] = scores[:, 0] = -GAP * np.arange(n + 1)
        return scores

    return {"similarity": Buffer((n, n), similarity), "scores": Buffer((n + 1, n + 1), borders)}


def reference(data: Arrays) -> Arrays:
    scores = data["scores"].copy()
    gaps = GAP * np.arange(len(scores))
    for above, row, matches in zip(scores[:-1], scores[1:], data["similarity"], strict=True):
        row[1:] = np.maximum(above[:-1] + matches, above[1:] - GAP)
        # With their cost added back, any number of gaps along the row is a running maximum.
        row[:] = np.maximum.accumulate(row + gaps) - gaps
    return {"scores": scores}


def build(footprint: int, _input: Path | None) -> Program:
    n = fit(footprint, buffers)
    launches = [
        Launch("align", ("similarity", "scores", n, TILE, diagonal, GAP))
        for diagonal in range(2 * -(-n // TILE) - 1)
    ]
    return Program(buffers(n), launches, reference, {"sequence_length": n})


WORKLOAD = Workload("Sequence alignment, by anti-diagonals of tiles", build)
