import json

import numpy as np
import pytest

from uvmctl.control import abi
from uvmctl.trace.events import RECORD
from uvmctl.trace.tracer import COUNTS, Totals
from uvmctl.trace.views import EventLines, IntervalLines

NASTY = b'{0}"\\\x1b[2J\n\xff'


def as_records(event):
    return np.frombuffer(event, RECORD)


@pytest.mark.parametrize("kind", abi.ENUMS["event"])
def test_every_kind_is_one_line_whatever_the_process_calls_itself(kind):
    record = as_records(abi.Event(kind=abi.ENUMS["event"].index(kind), comm=NASTY, time_ns=5))
    event = json.loads(EventLines(as_json=True, clock="measured").format(record))
    assert (event["event"], event["time_ns"]) == (kind, 5)
    assert kind == "batch" or event["comm"] == NASTY.decode(errors="replace")
    assert EventLines(as_json=False, clock="measured").format(record)[:-1].isprintable()


def test_a_migration_reads_as_words():
    fields = {"pid": 7, "gpu": 1, "address": 4096, "bytes": 8192, "time_ns": 9}
    fields |= {"allocation": 0, "allocation_bytes": 1 << 21, "refetched_bytes": 0, "evictor": 8}
    record = as_records(abi.Event(kind=3, direction=1, cause=2, comm=b"job", **fields))
    words = {"event": "migration", "direction": "d2h", "cause": "eviction", "comm": "job"}
    assert json.loads(EventLines(as_json=True, clock="measured").format(record)) == fields | words


def test_intervals_show_what_is_new_and_skip_idle_processes():
    def totals(**faults):
        idle = dict.fromkeys(COUNTS, 0)
        return Totals({len(n): idle | {"comm": n, "faults": f} for n, f in faults.items()}, 0)

    view = IntervalLines(0)
    view.format(totals(a=10, bb=5))
    (line,) = view.format(totals(a=25, bb=5)).splitlines()
    assert line.split()[1:4] == ["1", "a", "15"]
