"""Finds the workloads: each is a folder under workloads/ whose package defines WORKLOAD."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from uvmctl import cache
from uvmctl.errors import UvmctlError
from uvmctl.resources import PACKAGE, WORKLOADS
from uvmctl.workloads import host
from uvmctl.workloads.program import Program
from uvmctl.workloads.stream import Stream

GRAPH_INPUT = "a graph, as Matrix Market or an edge list"

_STREAM_SHAPING_MODULES = ("catalog", "graph", "host", "program", "shapes", "stream")


@dataclass(frozen=True)
class Job:
    stream: Stream
    details: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    summary: str
    # From the footprint to aim for, in bytes, and the user's input.
    build: Callable[[int, Path | None], Program]
    input_kind: str | None = None
    name: str = ""  # its folder's, which `load` fills in

    def plan(self, footprint: int, input_file: Path | None, lane_flop_ns: float = 0.0) -> Job:
        program = self.build(footprint, input_file)
        return Job(host.Kernels(self.name).record(program, lane_flop_ns), program.details)


def names() -> list[str]:
    return sorted(file.parent.name for file in WORKLOADS.glob("*/__init__.py"))


def _folder(name: str) -> Path:
    if name not in names():
        raise UvmctlError(f"There is no workload {name!r}. Choose from: {', '.join(names())}")
    return WORKLOADS / name


def load(name: str, input_file: Path | None = None) -> Workload:
    workload: Workload = runpy.run_path(str(_folder(name) / "__init__.py"))["WORKLOAD"]
    if input_file and not workload.input_kind:
        raise UvmctlError(f"{name} makes its own data. Leave out --input.")
    return replace(workload, name=name)


def prepare() -> None:
    """After this, `plan` needs no compiler and does not write to the cache."""
    host.libraries()


def digest(name: str) -> str:
    """Changes with anything that shapes the workload's stream, other than `plan`'s arguments."""
    own = [_folder(name) / file for file in ("__init__.py", "kernel.cu")]
    modules = [PACKAGE / "workloads" / f"{module}.py" for module in _STREAM_SHAPING_MODULES]
    return cache.digest(
        cache.digest_files(WORKLOADS, [*own, *host.shared_sources()]),
        cache.digest_files(PACKAGE, modules),
        np.__version__,  # a seed's numbers may differ between releases
    )
