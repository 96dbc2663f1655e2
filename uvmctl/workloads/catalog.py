"""Finds the workloads: each is a folder under workloads/ whose package defines WORKLOAD."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from uvmctl.errors import UvmctlError
from uvmctl.resources import WORKLOADS
from uvmctl.workloads.stream import Stream


@dataclass(frozen=True)
class Job:
    stream: Stream
    details: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    summary: str
    # From the footprint to aim for, in bytes, and the user's input.
    plan: Callable[[int, Path | None], Job]
    input_kind: str | None = None


def names() -> list[str]:
    return sorted(file.parent.name for file in WORKLOADS.glob("*/__init__.py"))


def load(name: str, input_file: Path | None = None) -> Workload:
    if name not in names():
        raise UvmctlError(f"There is no workload {name!r}. Choose from: {', '.join(names())}")
    workload: Workload = runpy.run_path(str(WORKLOADS / name / "__init__.py"))["WORKLOAD"]
    if input_file and not workload.input_kind:
        raise UvmctlError(f"{name} makes its own data. Leave out --input.")
    return workload
