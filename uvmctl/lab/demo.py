"""The demonstration. In the guest: narrates on stderr, and prints the runs as JSON."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from uvmctl import progress
from uvmctl.control.client import Driver
from uvmctl.errors import exit_on_error
from uvmctl.trace import session
from uvmctl.trace.tracer import Tracer
from uvmctl.workloads import runner

WORKLOAD = "gesummv"
OVERSUB = 175
POLICIES = ("ariadne", "adaptive")


def _before_and_after(tracer: Tracer) -> list[dict[str, Any]]:
    try:
        progress.announce(f"-- Running {WORKLOAD} at {OVERSUB}% of GPU memory, under stock")
        runs = [runner.run(WORKLOAD, OVERSUB)]
        for policy in POLICIES:
            Driver().set_policy(policy, {})
            progress.announce(f"-- Switched to {policy}, with no reload; running it again")
            runs.append(runner.run(WORKLOAD, OVERSUB))
        return runs
    finally:
        tracer.stop()


def main() -> None:
    progress.announce("Attaching the tracer")
    with Tracer() as tracer, ThreadPoolExecutor() as pool:
        runs = pool.submit(_before_and_after, tracer)
        session.show(tracer, sys.stderr, session.View(interval_s=2))
        print(json.dumps({"results": runs.result(), "trace": tracer.summary()}))


if __name__ == "__main__":
    with exit_on_error():
        main()
