"""Turns the tracer's records and totals into lines, for programs or for people."""

import ctypes
import json
import struct
import time
from functools import cache
from typing import Any

from uvmctl.control import abi
from uvmctl.errors import printable
from uvmctl.text import format_bytes, histogram_lines, stall_range
from uvmctl.trace.events import FIELDS, WORDS, Records, process_name
from uvmctl.trace.tracer import Totals

_FIELDS = [field[0] for field in abi.Event._fields_]
_RECORD = struct.Struct(
    "="
    + "".join(
        {1: "B", 2: "H", 4: "I", 8: "Q", 16: "16s"}[ctypes.sizeof(field[1])]
        for field in abi.Event._fields_
    )
)
_KIND = _FIELDS.index("kind")


@cache
def _name(comm: bytes, as_json: bool) -> str:
    name = process_name(comm)
    return json.dumps(name) if as_json else printable(name)


class EventLines:
    """One line an event. A template per kind is several times faster than json.dumps."""

    def __init__(self, as_json: bool, clock: str) -> None:
        self._as_json = as_json
        self._templates = [self._template(kind, clock) for kind in abi.ENUMS["event"]]
        quote = json.dumps if as_json else str
        words = {name: [quote(word) for word in words] for name, words in WORDS.items()}
        self._words = [words[name] for name in WORDS]

    def _template(self, kind: str, clock: str) -> str:
        """Positions past the record's own are those that `format` appends."""
        position = {name: i for i, name in enumerate([*_FIELDS, "comm", "duplicate", *WORDS])}
        values = {name: f"{{{index}}}" for name, index in position.items()}
        names = FIELDS[kind] + ["clock"] * ("duration_ns" in FIELDS[kind])
        if self._as_json:
            values["clock"] = f'"{clock}"'
            pairs = "".join(f', "{name}": {values[name]}' for name in ["time_ns", *names])
            return f'{{{{"event": "{kind}"{pairs}}}}}\n'
        values |= {name: f"{{{position[name]}:#x}}" for name in ("address", "allocation")}
        values["clock"] = clock
        pairs = " ".join(f"{name}={values[name]}" for name in names)
        return f"{values['time_ns']} {kind:<9} {pairs}\n"

    def format(self, records: Records) -> str:
        accesses, directions, causes, actions = self._words
        lines = []
        for record in _RECORD.iter_unpack(records.tobytes()):
            kind, access, duplicate, direction, cause, action = record[_KIND : _KIND + 6]
            lines.append(
                self._templates[kind].format(
                    *record,
                    _name(record[4], self._as_json),
                    "true" if duplicate else "false",
                    *(accesses[access], directions[direction], causes[cause], actions[action]),
                )
            )
        return "".join(lines)


def _row(cells: list[str]) -> str:
    when, pid, comm, *counts = cells
    return f"{when:<8} {pid:>7} {comm:<15} " + " ".join(f"{count:>10}" for count in counts) + "\n"


_COLUMNS = {
    **{"faults": "FAULTS", "cpu_faults": "CPU FAULTS", "h2d_bytes": "TO GPU"},
    **{"d2h_bytes": "TO HOST", "evictions": "EVICTED", "remote_pins": "REMOTE"},
    "refetched_bytes": "REFETCHED",
}
HEADER = _row(["TIME", "PID", "COMMAND", *_COLUMNS.values()])


def _cell(name: str, count: int | None) -> str:
    if count is None:
        return "?"
    return format_bytes(count) if name.endswith("_bytes") else f"{count:,}"


def _process_row(label: str, pid: int, sums: dict[str, Any]) -> str:
    counts = [_cell(name, sums[name]) for name in _COLUMNS]
    return _row([label, str(pid), printable(sums["comm"]), *counts])


class IntervalLines:
    """A line per active process per interval, with what it did in that time."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._due = time.monotonic() + interval_s
        self._shown: dict[int, dict[str, Any]] = {}

    def format(self, totals: Totals) -> str:
        if time.monotonic() < self._due:
            return ""
        self._due = max(self._due + self._interval_s, time.monotonic())
        lines = []
        for pid, sums in sorted(totals.processes.items()):
            before = self._shown.get(pid, {})
            if sums != before:
                recent = {n: sums[n] - before.get(n, 0) for n in _COLUMNS if sums[n] is not None}
                lines.append(_process_row(time.strftime("%H:%M:%S"), pid, sums | recent))
        self._shown = totals.processes
        return "".join(lines)


def summary_lines(summary: dict[str, Any], histogram: bool, clock: str) -> str:
    lines = [f"\n{HEADER}"]
    lines += [_process_row("total", sums["pid"], sums) for sums in summary["processes"]]
    flushed = "" if summary["flushed"] is None else f", and {summary['flushed']:,} flushed unread"
    lines.append(f"{summary['faults']:,} faults{flushed}; {summary['lost']:,} events lost\n")
    if summary["needs_patch"]:
        lines.append("EVICTED, REMOTE and stall times need the patch: `uvmctl driver install`.\n")
    elif histogram:
        lines.append(f"\nBatches of faults by their stall, {clock}:\n")
        buckets = {stall_range(each["under_us"]): each["batches"] for each in summary["stalls"]}
        lines.append(histogram_lines(buckets))
    return "".join(lines)
