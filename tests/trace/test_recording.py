import mmap
import resource
import signal
import tempfile

import duckdb
import numpy as np
import pandas as pd
import pytest

from uvmctl.bench.recording import made_up_events
from uvmctl.errors import UvmctlError
from uvmctl.trace.events import FIELDS, KINDS, RECORD, WORDS
from uvmctl.trace.recorder import Recorder
from uvmctl.trace.recording import Recording
from uvmctl.trace.ring import SLOT, Ring


def test_every_field_of_every_kind_opens_in_pandas_and_duckdb(tmp_path):
    records = made_up_events(150_000)
    records["kind"] = np.arange(len(records)) % len(KINDS)
    records["comm"][7] = b"\xff<b>\0junk"
    recorder = Recorder(tmp_path / "run.parquet", "measured", patched=True)
    for part in np.array_split(records, 5):
        recorder.add(part)
        recorder._flush()
    recorder.close()

    assert len(list((tmp_path / "run.parquet").iterdir())) == 2
    assert {p.stat().st_mode & 0o077 for p in tmp_path.rglob("*")} == {0}
    frame = pd.read_parquet(tmp_path / "run.parquet")
    assert frame["comm"][7] == "\ufffd<b>"
    for code, kind in enumerate(KINDS):
        rows, expected = frame[frame["event"] == kind], records[code :: len(KINDS)]
        assert set(rows.dropna(axis=1, how="all")) == {"time_ns", "event", *FIELDS[kind]}
        for name in {"time_ns", *FIELDS[kind]} - {"comm"}:
            values = np.array(WORDS[name])[expected[name]] if name in WORDS else expected[name]
            assert rows[name].tolist() == values.tolist()
    query = f"select count(*), sum(bytes) from '{tmp_path}/run.parquet' where event = 'migration'"
    assert duckdb.sql(query).fetchall() == [(25_000, 25_000 << 16)]


def test_a_full_disk_stops_the_recording_and_keeps_what_was_written(tmp_path):
    recorder, records = Recorder(tmp_path / "run", "measured", True), made_up_events(30_000)
    recorder.add(records[:100])
    recorder._flush()
    recorder._wait()
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        recorder.add(records[100:])
        with pytest.raises(UvmctlError, match="All but its last second"):
            recorder.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    recording = Recording(tmp_path / "run")
    assert (recording.rows, recording.facts["complete"]) == (100, False)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["00000000.parquet"]


def test_the_ring_is_read_across_its_end_and_not_past_a_busy_slot():
    records, page = made_up_events(30), mmap.PAGESIZE
    slots = np.zeros(30, SLOT)
    slots["length"], slots["record"] = RECORD.itemsize, records.view(SLOT["record"])
    slots["length"][20] |= 1 << 31
    start = 7 * page - 40
    with tempfile.TemporaryFile() as file:
        file.truncate(4 * page)
        memory = mmap.mmap(file.fileno(), 0)
        memory[:8] = start.to_bytes(8, "little")
        memory[page : page + 8] = (start + slots.nbytes).to_bytes(8, "little")
        at = 2 * page + start % page
        memory[at : at + slots.nbytes] = slots.tobytes()
        ring = Ring(file.fileno(), 1)
        assert np.concatenate(list(ring.drain())).tolist() == records[:20].tolist()
        assert int.from_bytes(memory[:8], "little") == start + 20 * SLOT.itemsize
