"""Repeats a published experiment on the stock driver in the lab, and sets the two side by side.

The measurements, in rtx5070ti_sparse.csv, are from github.com/rayanw36/SpecAsync-UVM. One array
is written by the host. A kernel then updates K random pages in each of its 2 MiB blocks, the
blocks in a random order and a thread to a page, three times over.
"""

import csv
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import typer

from uvmctl import cache
from uvmctl.bench.contenders import BASELINES
from uvmctl.bench.in_lab import Lab
from uvmctl.bench.jobs import Job
from uvmctl.cli.common import print_table
from uvmctl.cli.lab import Costs, GpuMemory, Seed, lab_options
from uvmctl.errors import exit_on_error
from uvmctl.lab.machine import LabOptions
from uvmctl.workloads.stream import BUFFER_ALIGNMENT, Stream

MEASUREMENTS = Path(__file__).with_name("rtx5070ti_sparse.csv")
TOLERANCE = 0.25

_PAGE = 4096
_BLOCK_PAGES = BUFFER_ALIGNMENT // _PAGE
_CTA_THREADS = 256
_PASSES = 3
_SHORTEST_PASS_MS = 2  # shorter ones were not measured finely enough to compare


@dataclass(frozen=True)
class Figure:
    experiment: str
    name: str
    measured: float
    modelled: float

    @property
    def error(self) -> float:
        return (self.modelled - self.measured) / (self.measured or 1)


def _stream(blocks: int, pages_per_block: int) -> Stream:
    random = np.random.default_rng(0)
    pages = random.random((blocks, _BLOCK_PAGES)).argsort()[:, :pages_per_block]
    offsets = (random.permutation(blocks)[:, None] * _BLOCK_PAGES + pages).ravel() * _PAGE
    cta, thread = np.divmod(np.arange(len(offsets)), _CTA_THREADS)
    stream = Stream()
    stream.reserve("array", blocks * BUFFER_ALIGNMENT)
    add = partial(stream.add, cta=cta, thread=thread, buffer="array", offset=offsets, size=4)
    for kernel in range(_PASSES):
        add(kernel=kernel, op="r")
        add(kernel=kernel, op="w")
    return stream


def _job(row: dict[str, str], options: LabOptions) -> Job:
    blocks = round(int(row["array_GiB"]) * 512 * options.model().scale)
    shape = blocks, int(row["pages_touched_per_2MiB"])
    threshold = {"uvm_perf_prefetch_threshold": row["prefetch_threshold"]}
    options = dataclasses.replace(options, parameters=threshold)
    name = f"{row['array_GiB']} GiB, K={shape[1]}, threshold {row['prefetch_threshold']}"
    digest = cache.digest(str(shape), Path(__file__).read_bytes())
    return Job(name, 0, options, digest, partial(_stream, *shape))


def figures(options: LabOptions) -> Iterator[Figure]:
    """The lab's are scaled up to the real GPU's size."""
    options = dataclasses.replace(options, machine="rtx5070ti", tags_only=True)
    rows = list(csv.DictReader(MEASUREMENTS.read_text().splitlines()))
    jobs, scale = [_job(row, options) for row in rows], options.model().scale
    look_up = Lab(cap=0, fresh=False).measure(jobs, [BASELINES["unpatched"]])
    for row, job in zip(rows, jobs, strict=True):
        result = look_up(job, BASELINES["unpatched"])
        for number, seconds in enumerate(result["kernel_times_s"], start=1):
            if (measured := float(row[f"pass{number}_ms"])) >= _SHORTEST_PASS_MS:
                yield Figure(job.name, f"pass {number}, ms", measured, seconds * 1e3 / scale)
        for name, theirs, ours in (("to GPU", "htod", "h2d"), ("to host", "dtoh", "d2h")):
            gigabytes = int(row[f"{theirs}_bytes_3_passes"]) / 1e9
            yield Figure(job.name, f"{name}, GB", gigabytes, result[f"{ours}_bytes"] / 1e9 / scale)


def main(gpu_memory: GpuMemory = "1G", costs: Costs = None, seed: Seed = 0) -> None:
    """Fails if any figure is more than 25% off."""
    found = list(figures(lab_options(gpu_memory, None, costs, seed=seed)))
    rows = [
        [f.experiment, f.name, f"{f.measured:.2f}", f"{f.modelled:.2f}", f"{f.error:+.0%}"]
        for f in found
    ]
    print_table([["experiment", "figure", "measured", "modelled", "error"], *rows], right_from=2)
    raise typer.Exit(any(abs(figure.error) > TOLERANCE for figure in found))


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
