"""Turns the tracer's records and totals into lines, for programs or for people."""

import ctypes
import json
import struct
import time
from functools import cache
from typing import Any

from uvmctl.control import abi
from uvmctl.errors import printable
from uvmctl.text import format_bytes
from uvmctl.trace.tracer import COUNTS, Totals

_FIELDS = [field[0] for field in abi.Event._fields_]
_RECORD = struct.Struct(
    "="
    + "".join(
        {1: "B", 2: "H", 4: "I", 8: "Q", 16: "16s"}[ctypes.sizeof(field[1])]
        for field in abi.Event._fields_
    )
)
_KIND = _FIELDS.index("kind")

_SHOWN = {
    "fault": "pid comm gpu address access utlb batch duplicate",
    "cpu_fault": "pid comm address access",
    "batch": "gpu batch faults duration_ns clock",
    "migration": "pid comm gpu address bytes direction cause",
    "eviction": "pid comm gpu address bytes sharing",
    "decision": "pid comm gpu address bytes action sharing duration_ns clock",
}
_WORDS = {name: abi.ENUMS[name] for name in ("access", "direction", "cause", "action")}


@cache
def _name(comm: bytes, as_json: bool) -> str:
    name = comm.partition(b"\0")[0].decode(errors="replace")
    return json.dumps(name) if as_json else printable(name)


class EventLines:
    """One line an event. A template per kind is several times faster than json.dumps."""

    def __init__(self, as_json: bool, clock: str) -> None:
        self._as_json = as_json
        self._templates = [self._template(kind, clock) for kind in abi.ENUMS["event"]]
        quote = json.dumps if as_json else str
        words = {name: [quote(word) for word in words] for name, words in _WORDS.items()}
        self._words = [words[name] for name in _WORDS]

    def _template(self, kind: str, clock: str) -> str:
        """Positions past the record's own are those that `format` appends."""
        position = {name: i for i, name in enumerate([*_FIELDS, "comm", "duplicate", *_WORDS])}
        values = {name: f"{{{index}}}" for name, index in position.items()}
        names = _SHOWN[kind].split()
        if self._as_json:
            values["clock"] = f'"{clock}"'
            pairs = "".join(f', "{name}": {values[name]}' for name in ["time_ns", *names])
            return f'{{{{"event": "{kind}"{pairs}}}}}\n'
        values |= {"clock": clock, "address": f"{{{position['address']}:#x}}"}
        pairs = " ".join(f"{name}={values[name]}" for name in names)
        return f"{values['time_ns']} {kind:<9} {pairs}\n"

    def format(self, records: bytes) -> str:
        accesses, directions, causes, actions = self._words
        lines = []
        for record in _RECORD.iter_unpack(records):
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


def _process_row(label: str, pid: int, sums: dict[str, Any]) -> str:
    counts = [format_bytes(sums[n]) if n.endswith("_bytes") else f"{sums[n]:,}" for n in COUNTS]
    return _row([label, str(pid), printable(sums["comm"]), *counts])


HEADER = _row(
    ["TIME", "PID", "COMMAND", "FAULTS", "CPU FAULTS", "TO GPU", "TO HOST", "EVICTED", "REMOTE"]
)


class IntervalLines:
    """A line per active process per interval, with what it did in that time."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._due = time.monotonic() + interval_s
        self._shown: dict[int, dict[str, Any]] = {}

    def format(self, totals: Totals) -> str:
        if time.monotonic() < self._due:
            return ""
        self._due = time.monotonic() + self._interval_s
        lines = []
        for pid, sums in sorted(totals.processes.items()):
            before = self._shown.get(pid, {})
            if sums != before:
                recent = {name: sums[name] - before.get(name, 0) for name in COUNTS}
                lines.append(_process_row(time.strftime("%H:%M:%S"), pid, sums | recent))
        self._shown = totals.processes
        return "".join(lines)


def summary_lines(summary: dict[str, Any]) -> str:
    rows = "".join(_process_row("total", sums["pid"], sums) for sums in summary["processes"])
    flushed = "" if summary["flushed"] is None else f", and {summary['flushed']:,} flushed unread"
    return (
        f"\n{HEADER}{rows}{summary['faults']:,} faults{flushed}; {summary['lost']:,} events lost\n"
    )
