"""A timeline in the Trace Event Format, which Perfetto opens. Its times are in microseconds."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from uvmctl.errors import printable
from uvmctl.report.timeline import BINS, Timeline

_COUNTERS = {"faults": "faults/s", "h2d_bytes": "bytes/s to GPU", "d2h_bytes": "bytes/s to host"}
# Above any real pid.
_OTHERS, _GPUS = 1 << 23, (1 << 23) + 1


def _name(pid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": printable(name)}}


def _counters(summary: dict[str, Any], timeline: Timeline) -> Iterator[dict[str, Any]]:
    names = {p["pid"]: p["comm"] for p in summary["processes"]} | {_OTHERS: "other processes"}
    for row, pid in enumerate([*timeline.pids, _OTHERS]):
        if any(series[row].any() for series in timeline.series.values()):
            yield _name(pid, names[pid])
        for series, label in _COUNTERS.items():
            rates = np.append(timeline.series[series][row] / timeline.bin_ns * 1e9, 0)
            for index in np.flatnonzero(np.diff(rates, prepend=0)[: BINS + 1]).tolist():
                time_us = (timeline.first_ns + index * timeline.bin_ns) / 1000
                yield {
                    "ph": "C",
                    "name": label,
                    "pid": pid,
                    "ts": time_us,
                    "args": {"value": rates[index]},
                }


def _stalls(summary: dict[str, Any], timeline: Timeline) -> Iterator[dict[str, Any]]:
    if len(timeline.stalls["gpu"]):
        yield _name(_GPUS, f"Longest stalls by GPU, {summary['clock']}")
    ends: dict[int, int] = {}
    for end, duration, gpu in sorted(
        zip(*(v.tolist() for v in timeline.stalls.values()), strict=True)
    ):
        # Slices of one track must not overlap, and the two clocks do not quite agree.
        start, ends[gpu] = max(end - duration, ends.get(gpu, 0)), end
        span = {"ts": start / 1000, "dur": (end - start) / 1000}
        yield {
            "ph": "X",
            "name": "stall",
            "pid": _GPUS,
            "tid": gpu + 1,
            **span,
            "args": {"ns": duration},
        }


def render(summary: dict[str, Any], timeline: Timeline) -> str:
    facts = {name: summary[name] for name in ("lost", "complete", "clock")}
    events = [*_counters(summary, timeline), *_stalls(summary, timeline)]
    return json.dumps({"traceEvents": events, "otherData": facts})
