"""Runs one workload on the software GPU, and reports what crossed the link."""

from pathlib import Path
from typing import Any

from uvmctl.control import client
from uvmctl.lab import uvm
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.workloads import catalog


def _policy_name(gpu: SoftGpu) -> str:
    try:
        return client.Driver().own_policy(gpu.space.gpu_uuid)
    except client.UnpatchedError:
        return "unpatched"


def run(name: str, oversub: float, input_file: Path | None = None) -> dict[str, Any]:
    workload = catalog.load(name, input_file)
    with SoftGpu() as gpu:
        memory = gpu.info().memory_bytes
        job = workload.plan(int(memory * oversub / 100), input_file)
        gpu.allocate(job.stream.buffers)

        policy, before, fetched_before = _policy_name(gpu), gpu.counters(), uvm.fetched_faults()
        gpu.run(job.stream)
        counts = {key: value - before[key] for key, value in gpu.counters().items()}
        fetched = uvm.fetched_faults()
        gpu.verify()

        return {
            "workload": name,
            "device": "softgpu",
            "policy": policy,
            "oversub": round(100 * job.stream.footprint / memory, 1),
            "footprint_bytes": job.stream.footprint,
            "gpu_memory_bytes": memory,
            **job.details,
            "faults": None if fetched is None else fetched - (fetched_before or 0),
            **counts,
            "link_bytes": counts["h2d_bytes"] + counts["d2h_bytes"] + counts["remote_bytes"],
            "verified": True,  # a wrong byte has raised by now
        }
