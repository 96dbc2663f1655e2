"""Times the tracer's user space and `report`, natively, on made-up events.

Run: python -m uvmctl.bench.recording [EVENTS]
"""

import ctypes
import mmap
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from uvmctl.control import abi
from uvmctl.trace.events import KINDS, RECORD, WORDS, Records
from uvmctl.trace.recorder import Recorder
from uvmctl.trace.ring import SLOT, Ring
from uvmctl.trace.tracer import RING_PAGES


def made_up_events(count: int, seed: int = 0) -> Records:
    """Four jobs with 64 allocations each, at random addresses. Nine events in ten are faults."""
    rng = np.random.default_rng(seed)
    records = np.zeros(count, RECORD)
    records["time_ns"] = 10**9 + np.cumsum(rng.integers(50, 350, count))
    records["kind"] = rng.choice(
        [KINDS.index(kind) for kind in ("fault", "migration", "batch")],
        count,
        p=[0.9, 0.095, 0.005],
    )
    records["batch"] = np.arange(count) // 200
    job = rng.integers(4, size=count // 200 + 1)[records["batch"]]
    records["pid"], records["comm"] = 1000 + job, np.array([b"a", b"bb", b"python", b"train"])[job]
    records["allocation_bytes"] = 1 << 30
    records["allocation"] = (1 << 45) + (rng.integers(64, size=count) << 30)
    records["address"] = records["allocation"] + (
        rng.integers(1 << 18, size=count, dtype="u8") << 12
    )
    records["utlb"], records["duplicate"] = (
        rng.integers(128, size=count),
        rng.integers(2, size=count),
    )
    records["bytes"], records["duration_ns"] = 1 << 16, rng.integers(1 << 20, size=count)
    records["access"], records["direction"] = rng.integers(2, size=(2, count))
    records["cause"] = records["direction"] * WORDS["cause"].index("eviction")
    records["evictor"] = 1000 * records["direction"].astype("u4")
    return records


def _full_ring(folder: Path, records: Records) -> tuple[Ring, mmap.mmap]:
    """A file laid out as the kernel lays out its ring. Returns its reader, and its first page."""
    slots = np.zeros(len(records), SLOT)
    slots["length"], slots["record"] = RECORD.itemsize, records.view(SLOT["record"])
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(2 * (1 + RING_PAGES) * mmap.PAGESIZE)
        os.pwrite(file.fileno(), slots.nbytes.to_bytes(8, "little"), mmap.PAGESIZE)
        os.pwrite(file.fileno(), slots.tobytes(), 2 * mmap.PAGESIZE)
        return Ring(file.fileno(), RING_PAGES), mmap.mmap(file.fileno(), mmap.PAGESIZE)


def _record(folder: Path, records: Records, events: int) -> None:
    ring, consumer = _full_ring(folder, records)
    recorder, rounds = Recorder(folder / "run", "measured", True), events // len(records)
    start = time.perf_counter()
    for done in range(1, rounds + 1):
        consumer[:8] = bytes(8)
        for chunk in ring.drain():
            chunk["time_ns"] += done * 10**8
            recorder.add(chunk)
        if done in (rounds // 4, rounds):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"peak memory after {done * len(records):,} events: {peak} MiB")
    recorder.close()
    size = sum(file.stat().st_size for file in (folder / "run").iterdir())
    rate = events / (time.perf_counter() - start)
    print(f"decoded and written: {rate / 1e6:.1f} million a second, {size / events:.1f} B each")


def _one_by_one(records: Records) -> None:
    """The least that bcc's usual way does: a ctypes callback that casts and keeps each record."""
    rows = []

    def on_record(_context: int, data: int, _size: int) -> None:
        event = ctypes.cast(data, ctypes.POINTER(abi.Event)).contents
        rows.append((event.time_ns, event.pid, event.address, event.utlb))

    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(on_record)
    first, start = records.ctypes.data, time.perf_counter()
    for address in range(first, first + records.nbytes, RECORD.itemsize):
        callback(None, address, RECORD.itemsize)
    rate = len(rows) / (time.perf_counter() - start)
    print(f"a callback for each, writing nothing: {rate / 1e6:.2f} million a second")


def _report(folder: Path, *options: str) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-m", "uvmctl", "report", "run", *options]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"{' '.join(command[3:])}: {time.perf_counter() - start:.1f} s, at most {peak} MiB")


def main(events: int) -> None:
    records = made_up_events(500_000)
    with tempfile.TemporaryDirectory() as name:
        _record(Path(name), records, events)
        _one_by_one(records)
        _report(Path(name))
        _report(Path(name), "--html=page", "--perfetto=timeline")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10**7)
