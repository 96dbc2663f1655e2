"""Shows what live tuning does to a job, in modelled time. The daemon's rounds follow the job's.

Run: uvmctl lab run --gpu-memory 32M -- python -m uvmctl.bench.tuning WORKLOAD
"""

import logging
import sys
import tempfile
from pathlib import Path

from uvmctl.control.client import Driver
from uvmctl.daemon.service import Daemon
from uvmctl.lab.model import current_model
from uvmctl.lab.softgpu import SoftGpu
from uvmctl.workloads import catalog

OVERSUB = 130
BAD = """[parameters]
rent_percent = 100000
swap_percent = 100000
dense_percent = 100000
crowd = 256
"""
TUNED = """[tune]
rent_percent = [20, 100000]
swap_percent = [20, 100000]
dense_percent = [0, 100000]
crowd = [2, 256]
"""


def run_times(workload: str, settings: str, repeats: int) -> list[float]:
    model = current_model()
    job = catalog.load(workload).plan(model.memory_bytes * OVERSUB // 100, None, model.lane_flop_ns)
    rows, times = job.stream.rows(), []
    with tempfile.TemporaryDirectory() as folder, SoftGpu() as gpu:
        Path(folder, "job.toml").write_text(f'policy = "adaptive"\n[match]\n{settings}')
        gpu.allocate(job.stream.buffers)
        daemon = Daemon(Path(folder))
        for _ in range(repeats):
            daemon.round()
            times.append(gpu.run_rows(rows).time_s)
        daemon.close()
    Driver().switch_off()
    return times


def main(workload: str, repeats: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    profiles = {"defaults": "", "bad": BAD, "bad, tuned": BAD + TUNED, "defaults, tuned": TUNED}
    total = {name: sum(run_times(workload, text, repeats)) for name, text in profiles.items()}
    print({name: f"{seconds * 1e3:,.1f} ms, modelled" for name, seconds in total.items()})
    recovered = (total["bad"] - total["bad, tuned"]) / (total["bad"] - total["defaults"])
    lost = total["defaults, tuned"] / total["defaults"] - 1
    print(f"From the bad profile, {recovered:.0%} of the gap is recovered over the whole run.")
    print(f"From the defaults, the time changes by {lost:+.2%}.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 600)
