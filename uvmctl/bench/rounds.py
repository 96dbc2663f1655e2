"""Times the daemon's rounds natively, over real processes. A stand-in answers the driver's ioctls.

Run as root: python -m uvmctl.bench.rounds
"""

import ctypes
import errno
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from uvmctl.control import abi, client
from uvmctl.daemon import service
from uvmctl.observe import Monitor, metrics

PROCESSES, MATCHED = 1000, 50


class _StandIn:
    def __init__(self) -> None:
        self.pids: list[int] = []
        self._rules: dict[int, bytes] = {}

    def ioctl(self, _device: object, number: int, argument: Any) -> None:
        if number == abi.GET_INFO:
            argument.version, argument.policy_count = abi.ABI_VERSION, 4
            argument.features = abi.FEATURE_POLICIES
        elif number == abi.GET_POLICY:
            argument.name = (b"stock", b"sharing", b"ariadne", b"adaptive")[argument.index]
        elif number == abi.SET_RULE:
            self._rules[argument.pid] = bytes(argument)
        elif number == abi.GET_STATUS:
            argument.rule_count = len(self._rules)
            packed = b"".join(self._rules.values())
            ctypes.memmove(argument.rules, packed, len(packed))
        elif number == abi.GET_USAGE:
            if argument.cursor == len(self.pids):
                raise OSError(errno.ENODATA, "")
            argument.pid, argument.gpu[0] = self.pids[argument.cursor], 1
            argument.cursor += 1


def _round_ms(daemon: service.Daemon) -> float:
    start = time.perf_counter()
    daemon.round()
    return (time.perf_counter() - start) * 1e3


def _measure(folder: Path, driver: _StandIn) -> None:
    (folder / "tails.toml").write_text('policy = "adaptive"\nmatch.executable = "tail"\n')
    daemon = service.Daemon(folder)
    metrics.serve(Monitor().sample, "0")
    before = time.process_time()
    for _ in range(20):
        daemon.round()
        time.sleep(service.ROUND_S)
    share = (time.process_time() - before) / (20 * service.ROUND_S)
    print(f"idle: {share:.3%} of a core, {psutil.Process().memory_info().rss >> 20} MiB")

    commands = [["tail", "-f", "/dev/null"]] * MATCHED + [["sleep", "600"]] * (PROCESSES - MATCHED)
    children = [subprocess.Popen(command) for command in commands]
    try:
        driver.pids = [child.pid for child in children]
        time.sleep(1)
        rounds = [_round_ms(daemon) for _ in range(30)]
    finally:
        for child in children:
            child.kill()
            child.wait()
    print(f"{PROCESSES} processes: {rounds[-1]:.0f} ms a round, and {max(rounds):.0f} ms at worst")


def main() -> None:
    driver = _StandIn()
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.multiple(service, STATE=Path(name), SOCKET=Path(name, "socket")),
        mock.patch.object(client, "DEVICE", Path("/dev/null")),
        mock.patch("fcntl.ioctl", driver.ioctl),
    ):
        _measure(Path(name), driver)


if __name__ == "__main__":
    main()
