import multiprocessing
import time

import numpy as np
import pytest

from uvmctl.errors import UvmctlError
from uvmctl.lab import uvm
from uvmctl.lab.uvm import BLOCK
from uvmctl.workloads.stream import HOST, Stream

KIB = 1024


def test_stock_prefetcher_takes_the_six_steps_measured_on_hardware(gpu):
    gpu.allocate({"x": BLOCK})
    moved = [gpu.touch("x", kib * KIB)["h2d_bytes"] for kib in (0, 64, 128, 256, 512, 1024)]
    assert moved == [kib * KIB for kib in (64, 64, 128, 256, 512, 1024)]


def test_each_sm_raises_its_own_duplicate_from_its_own_utlb(gpu, debugfs):
    gpu.allocate({"x": BLOCK})
    assert gpu.touch("x", 0, cta=np.arange(16))["faults_raised"] == 16
    assert uvm.fetched_faults() == 16
    assert [row["faults"] for row in debugfs("utlbs")] == [1] * 16


def test_a_warps_lanes_share_one_fault_per_page(gpu):
    gpu.allocate({"x": BLOCK})
    lanes = np.arange(32)
    assert gpu.touch("x", lanes * 256, thread=lanes)["faults_raised"] == 2


def test_unaligned_writes_from_both_sides_survive_migration(gpu):
    gpu.allocate({"x": 2 * BLOCK})
    for cta, op in ((0, "w"), (HOST, "w"), (0, "a"), (HOST, "r"), (0, "r")):
        counts = gpu.touch("x", BLOCK - 4099, size=8195, cta=cta, op=op)
        assert counts["d2h_bytes" if cta == HOST else "h2d_bytes"] >= 8195


def test_remote_bytes_are_whole_sectors(gpu):
    gpu.allocate({"x": BLOCK})
    hint = {"requestedBase": gpu.addresses["x"], "length": BLOCK}
    gpu.space.call("SET_ACCESSED_BY", accessedByUuid=gpu.space.gpu_uuid, **hint)
    counts = gpu.touch("x", 30, size=4, stride=4096, count=10)
    assert (counts["remote_bytes"], counts["h2d_bytes"], counts["faults_raised"]) == (640, 0, 0)


def test_access_to_freed_memory_is_cancelled_and_the_gpu_goes_on(gpu, new_process):
    with new_process() as other:
        other.allocate({"x": BLOCK})
        other.space.free(other.addresses["x"])
        with pytest.raises(UvmctlError, match="cancelled"):
            other.touch("x", 0)
    gpu.allocate({"x": BLOCK})
    assert gpu.touch("x", 0)["h2d_bytes"] == 64 * KIB


def test_rows_past_their_buffer_are_refused(gpu):
    gpu.allocate({"x": BLOCK})
    with pytest.raises(UvmctlError, match="refused"):
        gpu.touch("x", BLOCK - 3)


def test_an_sm_stops_at_its_limit_of_outstanding_faults(gpu, driver):
    driver.set_policy("ariadne", {})  # so that one batch fetches every page
    gpu.allocate({"x": BLOCK})
    threads = np.arange(256)
    assert gpu.touch("x", threads * 8 * KIB, thread=threads)["faults_raised"] == 56


def test_compute_time_passes_on_the_modelled_clock(gpu):
    gpu.allocate({"x": BLOCK})
    gpu.touch("x", 0)
    stream = Stream()
    stream.add(kernel=[0, 1], cta=0, buffer="x", offset=0, size=4, compute_ns=[10**9, 2 * 10**9])
    assert gpu.run(stream).kernel_times_s == pytest.approx([1, 2], abs=1e-4)


def run_for_ever(new_process):
    with new_process() as gpu:
        gpu.allocate({"x": BLOCK})
        gpu.touch("x", 0, count=2**32 - 1)


def test_processes_take_turns_on_the_cores(gpu, new_process):
    stream = Stream()
    stream.add(kernel=0, cta=0, buffer="x", offset=0, size=4, compute_ns=10**7)
    gpu.allocate({"x": BLOCK})
    alone, faults = gpu.run(stream).time_s, gpu.counters()["faults_raised"]

    other = multiprocessing.get_context("fork").Process(target=run_for_ever, args=[new_process])
    other.start()
    try:
        while gpu.counters()["faults_raised"] == faults and other.is_alive():
            time.sleep(0.01)
        assert gpu.run(stream).time_s == pytest.approx(2 * alone, rel=0.1)
    finally:
        other.kill()
        other.join()
