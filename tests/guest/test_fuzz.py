"""Seeded, mostly plausible ioctls beside a job. The debug driver and the data are the judges."""

import ctypes
import errno
import multiprocessing
import os
import random
from collections import Counter

from uvmctl.control import abi
from uvmctl.lab.uvm import BLOCK

CALLS = int(os.environ.get("UVMCTL_FUZZ_CALLS", 6000))
READS = [abi.GET_INFO, abi.GET_POLICY, abi.GET_STATUS, abi.GET_USAGE]
WRITES = [*[abi.SET_RULE] * 6, abi.RENEW_LEASE, abi.CLEAR_RULES]
EDGES = [0, 1, 2, 3, 4, 7, 90, 91, 100, 255, 256, 10000, 2**31, 2**32 - 1, 2**32, 2**64 - 1]


def argument(rng, number, driver_policies):
    if number != abi.SET_RULE or rng.random() < 0.2:
        return rng.choice(EDGES).to_bytes(8, "little") + rng.randbytes(200)
    index = rng.randrange(len(driver_policies))
    values = [
        rng.choice([p.minimum, p.default, p.maximum]) for p in driver_policies[index].parameters
    ]
    pid = rng.choice([0, 1, os.getpid(), os.getppid()])
    rule = abi.Rule(pid=pid, policy=index, weight=100, flags=rng.randrange(8))
    rule.values[: len(values)] = values
    for _ in range(rng.randrange(3)):
        setattr(
            rule,
            rng.choice(["pid", "policy", "cgroup", "flags", "weight", "protect_percent"]),
            rng.choice(EDGES),
        )
    return bytes(rule)


def fuzz(uid, policies, results):
    os.setuid(uid)
    rng, outcomes = random.Random(uid), Counter()
    libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(1 << 14)
    with open("/dev/nvidia-uvm", "rb") as device:  # noqa: PTH123
        for _ in range(CALLS):
            number = rng.choice(READS + WRITES)
            ctypes.memmove(buffer, content := argument(rng, number, policies), len(content))
            if rng.random() < 0.05:
                number ^= 1 << rng.choice([*range(8), *range(16, 32)])  # never another's type
            address = ctypes.c_ulong(rng.choice(EDGES)) if rng.random() < 0.05 else buffer
            failed = libc.ioctl(device.fileno(), ctypes.c_ulong(number), address)
            outcomes[number in WRITES, ctypes.get_errno() if failed else 0] += 1
    results.send(outcomes)


def test_fuzzed_ioctls_harm_nothing_and_an_ordinary_user_changes_nothing(gpu, driver):
    gpu.allocate({"x": (gpu.capacity + 4) * BLOCK})
    pipes = {uid: multiprocessing.Pipe() for uid in (0, 65534)}
    fuzzers = [
        multiprocessing.get_context("fork").Process(
            target=fuzz, args=(uid, driver.policies, pipe[1])
        )
        for uid, pipe in pipes.items()
    ]
    for fuzzer in fuzzers:
        fuzzer.start()
    while any(fuzzer.is_alive() for fuzzer in fuzzers):
        gpu.touch("x", 4096, stride=BLOCK, count=gpu.capacity + 4, op="w")
    assert [fuzzer.exitcode for fuzzer in fuzzers] == [0, 0]

    root, user = (pipe[0].recv() for pipe in pipes.values())
    assert {error for writes, error in user if writes} == {errno.EPERM}
    assert root[True, 0] > CALLS / 10
    expected = {
        0,
        errno.EFAULT,
        errno.ENOTTY,
        errno.ERANGE,
        errno.ESRCH,
        errno.ENODATA,
        errno.ENOSPC,
    }
    assert {error for _, error in root} <= expected
