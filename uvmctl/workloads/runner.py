"""Runs one job on the software GPU, and reports what it cost. For use in the guest."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from uvmctl.control import client
from uvmctl.lab import uvm
from uvmctl.lab.model import current_model
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.workloads.stream import HOST, Rows


def _policy_name(gpu: SoftGpu) -> str | None:
    try:
        return client.Driver().own_policy(gpu.space.gpu_uuid)
    except client.UnpatchedError:
        return "unpatched"


def _hints(gpu: SoftGpu, rows: Rows, mode: str) -> list[tuple[int, uvm.Request]]:
    """What the application asks of the driver, and before which launch."""
    spans = [(gpu.addresses[name], size) for name, size in gpu.sizes.items()]
    uuid = gpu.space.gpu_uuid
    if mode == "zerocopy":
        return [(0, each) for span in spans for each in uvm.zero_copy_advice(*span, uuid)]
    if mode == "prefetch":
        used = (rows["kernel"].astype(np.int64) * len(spans) + rows["buffer"])[rows["cta"] != HOST]
        prefetches = [uvm.migration(*span, uuid) for span in spans]
        pairs = (divmod(pair, len(spans)) for pair in np.unique(used).tolist())
        return [(kernel, prefetches[buffer]) for kernel, buffer in pairs]
    return []


def measure(
    gpu: SoftGpu, buffers: dict[str, int], rows: Rows, mode: str = "managed", cap_s: float = 0
) -> dict[str, Any]:
    """Counts are the whole GPU's. A wrong byte raises."""
    gpu.allocate(buffers)
    before, fetched_before = gpu.counters(), uvm.fetched_faults()
    timing = gpu.run_rows(rows, _hints(gpu, rows, mode), cap_s)
    counts = {key: value - before[key] for key, value in gpu.counters().items()}
    fetched = uvm.fetched_faults()
    footprint, memory = sum(buffers.values()), gpu.info().memory_bytes
    link_bytes = counts["h2d_bytes"] + counts["d2h_bytes"] + counts["remote_bytes"]
    return {
        "oversub": round(100 * footprint / memory, 1),
        "footprint_bytes": footprint,
        "gpu_memory_bytes": memory,
        "clock": "modelled",
        **dataclasses.asdict(timing),
        "faults": None if fetched is None else fetched - (fetched_before or 0),
        **counts,
        "link_bytes": link_bytes,
        "energy_j": current_model().energy_j(timing.time_s, link_bytes),
    }


def run(name: str, oversub: float, input_file: Path | None = None) -> dict[str, Any]:
    from uvmctl.workloads import catalog

    model = current_model()
    footprint = int(model.memory_bytes * oversub / 100)
    job = catalog.load(name, input_file).plan(footprint, input_file, model.lane_flop_ns)
    with SoftGpu() as gpu:
        identity = {"workload": name, "device": "softgpu", "policy": _policy_name(gpu)}
        result = measure(gpu, job.stream.buffers, job.stream.rows())
        gpu.verify()
    return {**identity, **job.details, **result, "verified": True}
