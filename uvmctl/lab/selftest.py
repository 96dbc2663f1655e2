"""Runs NVIDIA's in-driver tests. In the guest: prints their results as JSON."""

import json
import sys
from pathlib import Path

from uvmctl import progress
from uvmctl.errors import UvmctlError, exit_on_error
from uvmctl.lab.kernel_log import TEST_MARKER
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.lab.uvm import BLOCK, AddressSpace

_PLAIN_TESTS = (
    *("RNG_SANITY", "RANGE_TREE_DIRECTED", "RB_TREE_DIRECTED", "LOCK_SANITY", "KVMALLOC"),
    *("PERF_UTILS_SANITY", "PERF_EVENTS_SANITY", "NV_KTHREAD_Q", "RM_MEM_SANITY"),
    *("GPU_SEMAPHORE_SANITY", "TRACKER_SANITY", "PUSH_SANITY", "HOST_SANITY", "CE_SANITY"),
    *("CHANNEL_SANITY", "PAGE_TREE", "MEM_SANITY", "CPU_CHUNK_API", "VA_BLOCK"),
)
_STREAM_MODE = 2
_FULL_MODE = 1
_DEFAULT_VICTIM = 1

Arguments = dict[str, int | bytes]


def _tests_with_arguments(gpu_uuid: bytes, seed: int) -> dict[str, Arguments]:
    return {
        "RANGE_TREE_RANDOM": {
            **{"seed": seed, "main_iterations": 200, "high_probability": 85},
            **{"add_remove_shrink_group_probability": 50, "shrink_probability": 20},
            **{"collision_checks": 10, "iterator_checks": 5, "max_end": 1 << 30},
            **{"max_ranges": 100, "max_batch_count": 10, "max_attempts": 10},
        },
        "RB_TREE_RANDOM": {
            "seed": seed,
            "iterations": 2000,
            "range_max": 1 << 30,
            "node_limit": 200,
        },
        "RANGE_ALLOCATOR_SANITY": {"seed": seed, "iters": 200},
        "THREAD_CONTEXT_SANITY": {"iterations": 100},
        "CHANNEL_STRESS": {"seed": seed, "mode": _STREAM_MODE, "iterations": 20, "num_streams": 4},
        "PMA_ALLOC_FREE": {"gpu_uuid": gpu_uuid, "page_size": BLOCK, "num_pages": 4},
        "PMM_SANITY": {"mode": _FULL_MODE},
        "PMM_CHECK_LEAK": {"gpu_uuid": gpu_uuid, "chunk_size": BLOCK, "alloc_limit": -1},
        "PMM_ASYNC_ALLOC": {"gpu_uuid": gpu_uuid, "num_chunks": 8, "num_work_iterations": 4},
        "PMM_ALLOC_FREE_ROOT": {"gpu_uuid": gpu_uuid, "nap_us_before_free": 100},
        "FAULT_BUFFER_FLUSH": {"iterations": 10},
    }


def _tests_on_resident_memory(gpu: SoftGpu) -> dict[str, Arguments]:
    uuid = gpu.space.gpu_uuid
    gpu.allocate({"two blocks": 2 * BLOCK, "one block": BLOCK})
    two, one = gpu.addresses.values()
    gpu.space.migrate(two, 3 * BLOCK, uuid)
    return {
        "PERF_MODULE_SANITY": {"range_address": two, "range_size": 2 * BLOCK},
        "PMM_REVERSE_MAP": {
            **{"gpu_uuid": uuid, "range_address1": two},
            **{"range_address2": one, "range_size2": BLOCK},
        },
        "EVICT_CHUNK": {"gpu_uuid": uuid, "eviction_mode": _DEFAULT_VICTIM},
    }


def _run(space: AddressSpace, name: str, arguments: Arguments) -> dict[str, object]:
    # The marker lets the host tell a test's deliberate assertions from real ones.
    kernel_log = Path("/dev/kmsg")
    kernel_log.write_text(f"<4>{TEST_MARKER}{name}\n")
    problem = None
    try:
        if space.call(f"TEST_{name}", **arguments).get("chunk_was_evicted") == 0:
            problem = "Nothing was evicted."
    except UvmctlError as error:
        problem = str(error)
    kernel_log.write_text(f"<4>{TEST_MARKER}none\n")
    progress.announce(f"{'FAILED' if problem else 'ok':<6} {name} {problem or ''}".rstrip())
    return {"name": name, "passed": problem is None, "problem": problem}


def main(seed: int) -> None:
    with SoftGpu() as gpu:
        results = [_run(gpu.space, *test) for test in _tests_on_resident_memory(gpu).items()]
        gpu.verify()
    tests: dict[str, Arguments] = {name: {} for name in _PLAIN_TESTS}
    for test in (tests | _tests_with_arguments(gpu.space.gpu_uuid, seed)).items():
        # Registered anew each time: CHANNEL_SANITY leaves trackers that point to freed channels.
        with SoftGpu() as gpu:
            results.append(_run(gpu.space, *test))
    print(json.dumps(results))


if __name__ == "__main__":
    with exit_on_error():
        main(int(sys.argv[1]))
