import json
import multiprocessing
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from uvmctl.lab import uvm
from uvmctl.lab.uvm import BLOCK
from uvmctl.trace import bcc
from uvmctl.trace import tracer as tracing
from uvmctl.trace.events import KINDS
from uvmctl.trace.views import EventLines


def finish(tracer):
    tracer.stop()
    records = np.concatenate([u for u in tracer.updates() if not isinstance(u, tracing.Totals)])
    lines = EventLines(as_json=True, clock="modelled").format(records).splitlines()
    return [json.loads(line) for line in lines], tracer.summary()


def sweep(gpu, blocks):
    gpu.allocate({"x": blocks * BLOCK})
    warps = np.arange(600)
    for _ in range(2):
        gpu.touch("x", warps * 7 % blocks * BLOCK + warps % 3 * 4096, cta=warps)


def test_counts_square_with_the_driver_and_the_gpu_for_two_processes(gpu, driver, new_process):
    def neighbour():
        Path("/proc/self/comm").write_text('a"\x1b[2J')
        with new_process() as other:
            sweep(other, gpu.capacity // 2)

    driver.set_policy("ariadne", {"reserve_blocks": "0", "expect_mean_sharing": "1601"})
    child = multiprocessing.get_context("fork").Process(target=neighbour)
    with tracing.Tracer(kinds=KINDS) as tracer:
        before = gpu.counters()
        child.start()
        sweep(gpu, gpu.capacity * 3 // 2)
        child.join()
        hardware = {name: count - before[name] for name, count in gpu.counters().items()}
        events, summary = finish(tracer)

    faults = [event for event in events if event["event"] == "fault"]
    assert (child.exitcode, summary["lost"]) == (0, 0)
    assert len(faults) == summary["faults"] == summary["driver_faults"] == uvm.fetched_faults()
    assert summary["flushed"] > 0
    unseen = summary["flushed"] + hardware["faults_overflowed"]
    assert hardware["faults_raised"] == len(faults) + unseen
    assert sum(event["faults"] for event in events if event["event"] == "batch") == len(faults)
    assert any(fault["duplicate"] for fault in faults)

    moved = Counter()
    for event in events:
        if event["event"] == "migration":
            moved[event["direction"]] += event["bytes"]
            moved[event["cause"]] += event["bytes"]
    assert moved["h2d"] == hardware["h2d_bytes"] == moved["fault"] + moved["prefetch"]
    assert moved["d2h"] == hardware["d2h_bytes"] == moved["eviction"] > 0
    assert {"remote", "whole_block"} <= {event.get("action") for event in events}
    assert summary["evictions"] == sum(event["event"] == "eviction" for event in events) > 0

    # The child uses the same addresses as we do, but only a third of them.
    by_pid = {sums["pid"]: sums for sums in summary["processes"]}
    assert {pid: sums["faults"] for pid, sums in by_pid.items()} == Counter(
        f["pid"] for f in faults
    )
    assert by_pid.keys() == {os.getpid(), child.pid}
    assert by_pid[child.pid]["comm"] == 'a"\x1b[2J'
    for pid, blocks in ((child.pid, gpu.capacity // 2), (os.getpid(), gpu.capacity * 3 // 2)):
        assert len({f["address"] // BLOCK for f in faults if f["pid"] == pid}) == blocks


def test_lost_events_are_counted_and_totals_stay_exact(gpu, monkeypatch):
    monkeypatch.setattr(tracing, "RING_PAGES", 1)
    gpu.allocate({"x": 12 * BLOCK})
    with tracing.Tracer(tracing.Filter(os.getpid()), ["fault", "migration"]) as tracer:
        for block in range(12):
            gpu.touch("x", block * BLOCK, cta=np.arange(16))
        events, summary = finish(tracer)

    migrations = 12 * 2  # the faulted page, and the rest of its 64 KiB
    assert summary["faults"] == uvm.fetched_faults() == 12 * 16
    assert summary["lost"] == 12 * 16 + migrations - len(events) > 0


def test_the_command_follows_a_child_and_keeps_stdout_for_json(uvmctl):
    job = "uvmctl workload run sweep --oversub 10 --json; exit 7"
    result = uvmctl("trace", "--json", "--", "sh", "-c", job)
    *events, summary = map(json.loads, result.stdout.splitlines())
    reported = json.loads(result.stderr[result.stderr.index("{") :])

    assert (result.returncode, summary["event"], summary["lost"]) == (7, "summary", 0)
    assert summary["faults"] == reported["faults"] == sum(e["event"] == "fault" for e in events)
    assert summary["faults"] + summary["flushed"] == reported["faults_raised"]


def test_tracing_without_root_or_bcc_names_the_remedy(monkeypatch):
    os.seteuid(65534)
    try:
        with pytest.raises(tracing.UvmctlError, match="sudo"):
            tracing.Tracer()
    finally:
        os.seteuid(0)

    monkeypatch.setattr(bcc, "SYSTEM_PYTHON", os.sys.executable)
    with pytest.raises(tracing.UvmctlError, match="python3-bpfcc"), tracing.Tracer():
        pass


def test_ftrace_can_read_the_tracepoints(gpu):
    tracefs = Path("/sys/kernel/tracing")
    gpu.allocate({"x": BLOCK})
    (tracefs / "events/uvmctl/enable").write_text("1")
    gpu.touch("x", 8192, op="w")
    (tracefs / "events/uvmctl/enable").write_text("0")
    expected = (
        f"uvmctl_fault: pid={os.getpid()} gpu=0 address={gpu.addresses['x'] + 8192:#x} access=1"
    )
    assert expected in (tracefs / "trace").read_text()
