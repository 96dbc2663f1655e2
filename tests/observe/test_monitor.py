"""With a made-up driver and NVML. tests/guest/test_observing.py has the real driver."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest
from prometheus_client.parser import text_string_to_metric_families

from uvmctl.control import abi
from uvmctl.control.client import Usage
from uvmctl.observe import hardware, metrics, monitor, tables
from uvmctl.resources import KMOD_BUILD

GIB = 1 << 30
NASTY = '[b]"\\\x1b[2J\n'


class Machine:
    def __init__(self, monkeypatch):
        self.now, self.link_kb_s, self.rows = 0, 0, {}
        clock = SimpleNamespace(monotonic=lambda: self.now)
        monkeypatch.setattr(monitor, "time", clock)
        monkeypatch.setattr(hardware, "time", clock)
        monkeypatch.setattr(monitor, "Driver", lambda: self)

        def unsupported(*_):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

        answers = {
            **{"Count": 1, "HandleByIndex": 0, "UUID": "GPU-1", "Name": "Test GPU"},
            **{"MaxPcieLinkGeneration": 4, "CurrPcieLinkWidth": 16, "ComputeRunningProcesses": []},
            "MemoryInfo": SimpleNamespace(total=24 * GIB, used=5 * GIB),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *_, answer=answer: answer)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetPcieThroughput", lambda *_: self.link_kb_s)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
        self.monitor = monitor.Monitor()

    def usage(self):
        return [
            Usage(pid, NASTY, "GPU-1", "stock", 60 * GIB, 36 * GIB, 24 * GIB, GIB, dict(counts))
            for pid, counts in self.rows.items()
        ]

    def run(self, seconds, pid=7, **per_second):
        zero = Counter(dict.fromkeys(dict(abi.Counters._fields_), 0))
        for _ in range(seconds):
            self.now += 1
            self.rows.setdefault(pid, zero).update(per_second)
            snapshot = self.monitor.sample()
        return snapshot


@pytest.fixture
def machine(monkeypatch):
    machine = Machine(monkeypatch)
    with machine.monitor:
        yield machine


THRASHING = dict.fromkeys(("h2d_bytes", "d2h_bytes", "evicted_bytes", "refetched_bytes"), GIB)


def test_averages_cover_their_windows_and_the_verdict_follows_the_last_ten_seconds(machine):
    (process,) = machine.run(400, stall_ns=900_000_000, faults=5, **THRASHING).processes
    assert (process.verdict, process.refetched, process.rates.faults) == ("thrashing", 1, 5)
    assert "policy set adaptive" in process.advice
    (process,) = machine.run(30, h2d_bytes=GIB, evicted_bytes=GIB).processes
    assert process.verdict == "streaming"
    assert process.stalled == pytest.approx({10: 0, 60: 0.45, 300: 0.81})
    assert machine.run(10).processes[0].verdict == "fits"
    machine.link_kb_s = 5_000_000
    assert machine.run(10).processes[0].verdict == "bound by remote access"
    assert len(machine.monitor._history) <= 302


def test_what_is_unknown_is_never_zero(machine):
    snapshot = machine.run(1, faults=100)
    (gpu,), (process,) = snapshot.gpus, snapshot.processes
    assert (gpu.power_w, process.rates.faults, process.stalled[10], process.verdict) == (None,) * 4
    row = dict(zip(tables.PROCESS_HEADER, *tables.process_rows(snapshot), strict=True))
    assert (row["FAULTS/S"], row["VERDICT"], row["MANAGED"]) == ("?", "?", "60.00 GiB")


def test_metrics_are_on_loopback_end_with_their_process_and_feed_the_dashboard(machine):
    machine.run(2, **THRASHING)
    server = metrics.serve(machine.monitor.sample, "0")
    host, port = server.server_address

    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://{host}:{port}/metrics").read().decode()
        return text, [s for family in text_string_to_metric_families(text) for s in family.samples]

    text, samples = scrape()
    machine.rows.clear()
    _, later = scrape()
    server.shutdown()
    values = {(s.name, s.labels.get("verdict")): s.value for s in samples}
    assert host == "127.0.0.1"
    assert values["uvmctl_process_h2d_bytes_total", None] == 2 * GIB
    assert values["uvmctl_process_verdict", "thrashing"] == 1
    assert ("uvmctl_gpu_power_watts", None) not in values
    assert {s.labels["comm"] for s in samples if "pid" in s.labels} == {'[b]"\\\\x1b[2J\\n'}
    assert later
    assert not [s for s in later if "pid" in s.labels]

    dashboard = (KMOD_BUILD / "grafana-dashboard.json").read_text()
    assert len(json.loads(dashboard)["panels"]) == 10
    assert set(re.findall(r"uvmctl_\w+", dashboard)) <= set(re.findall(r"# TYPE (\w+)", text))


SCREEN = f"""
import runpy, pytest
from uvmctl.observe.screen import Top
test = runpy.run_path({__file__!r})
machine = test["Machine"](pytest.MonkeyPatch())
machine.run(1, pid=8)
Top(lambda: machine.run(1, **test["THRASHING"]), 0.25).run()
"""


def test_top_in_a_real_terminal(tmp_path):
    def tmux(*arguments):
        command = ["tmux", "-S", tmp_path / "socket", "-f", "/dev/null", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ).stdout

    def wait_for(words):
        deadline = time.monotonic() + 60
        while words not in (screen := tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        return screen

    (tmp_path / "top.py").write_text(SCREEN)
    tmux(
        "new-session",
        "-d",
        "-x170",
        "-y20",
        f"{sys.executable} {tmp_path}/top.py; echo status $?; sleep 60",
    )
    try:
        wait_for("soon fetched again")
        screen = wait_for("thrashing")
        assert re.search(r'7 +\[b\]"\\\\x1b\[2J\\n +thrashing +stock +0 +60.00 GiB', screen)
        tmux("send-keys", "Down")
        wait_for("nothing to do")
        tmux("send-keys", "q")
        wait_for("status 0")
    finally:
        tmux("kill-server")
