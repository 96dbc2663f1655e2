"""The debug driver's assertions, the data checks and the unload at the end are the judges."""

import multiprocessing
import random
import time

import numpy as np

from uvmctl.lab import uvm
from uvmctl.lab.uvm import BLOCK
from uvmctl.workloads.stream import HOST

SECONDS = 15
SETTINGS = [
    ("stock", {}),
    ("sharing", {}),
    ("ariadne", {"remote_us": "300", "expect_mean_sharing": "1601"}),
    ("ariadne", {"remote_us": "1000000", "sharing_threshold": "0", "sharing_weight_us": "99999"}),
    ("adaptive", {}),
    ("adaptive", {"rent_percent": "1", "swap_percent": "1", "watch_blocks": "8", "crowd": "2"}),
]


def job(new_process, seed, stop, launches):
    rng = np.random.default_rng(seed)
    with new_process() as gpu:
        size = gpu.capacity * 3 // 4 * BLOCK
        gpu.allocate({"x": size, "small": 1 << 18}, untouched=seed % 2 == 0)
        while not stop.value:
            offsets = rng.integers(size - 9000, size=24)
            op = rng.choice(["r", "w", "w", "a"])
            gpu.touch("x", offsets, size=rng.integers(1, 9000), cta=np.arange(24) // 2, op=op)
            gpu.touch("x", offsets[:2], cta=HOST, op="w")
            gpu.touch("small", 100, op="w")
            gpu.touch("x", offsets[0] % BLOCK, stride=BLOCK, count=size // BLOCK, cta=np.arange(2))

            start = gpu.addresses["x"] + int(rng.integers(size // 4096 - 300)) * 4096
            part = {"requestedBase": start, "length": 300 * 4096}
            if (choice := rng.integers(12)) == 0:
                gpu.space.migrate(start, 300 * 4096, gpu.space.gpu_uuid)
            elif choice == 1:
                gpu.space.call("ENABLE_READ_DUPLICATION", **part)
            elif choice == 2:
                gpu.space.call("SET_ACCESSED_BY", accessedByUuid=uvm.CPU_UUID, **part)
            launches.value += 1
        gpu.verify()


def test_jobs_share_the_gpu_while_policies_flip_and_one_is_killed_again_and_again(
    driver, new_process, debugfs
):
    forking = multiprocessing.get_context("fork")
    stop, launches = forking.RawValue("i"), forking.RawValue("i")
    rng = random.Random(0)

    def start(seed):
        process = forking.Process(target=job, args=(new_process, seed, stop, launches))
        process.start()
        return process

    before = driver.status().counters
    survivors, victim = [start(1), start(2)], start(3)
    deadline, flips = time.monotonic() + SECONDS, 0
    while time.monotonic() < deadline or flips < 40:
        share = {"weight": rng.choice([1, 100, 10000]), "protect_percent": rng.choice([0, 30, 90])}
        scope = rng.choice([{}, {"pid": survivors[0].pid, "leased": flips % 2 == 0}])
        driver.set_policy(*rng.choice(SETTINGS), **scope, **share)
        time.sleep(rng.random() / 4)
        driver.usage()
        debugfs("blocks")
        if (flips := flips + 1) % 20 == 0:
            victim.kill()
            victim.join()
            victim = start(flips)
    stop.value = True
    for process in (*survivors, victim):
        process.join()
        assert process.exitcode == 0

    after = driver.status().counters
    assert launches.value > 10
    assert after["remote_pins"] > before["remote_pins"]
    assert after["remote_pins"] == after["remote_releases"]
    assert debugfs("processes") == debugfs("gpus") == []
