"""A real daemon, on the real driver."""

import ctypes
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from uvmctl.control.client import Driver
from uvmctl.daemon import SOCKET, STATE, launches, run
from uvmctl.errors import UvmctlError
from uvmctl.install import nodes
from uvmctl.lab.uvm import BLOCK

NOBODY = 65534


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Service:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "log"
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(str(folder / "notify"))
        self.heard = []
        threading.Thread(target=self.listen, daemon=True).start()
        self.write("mine", 'policy = "ariadne"\nmatch = {user = "root", cgroup = "/command"}\n')
        self.write("open", 'policy = "sharing"\nallow = "nobody"\n')

    def write(self, name, text):
        (self.folder / f"{name}.toml").write_text(text)

    def start(self):
        self.log.write_text("")
        environment = os.environ | {"NOTIFY_SOCKET": self.systemd.getsockname()}
        with self.log.open("a") as log:
            command = ["uvmctl", "daemon", "--profiles", self.folder]
            self.heard.clear()
            self.process = subprocess.Popen(command, stderr=log, env=environment)
        until(lambda: b"READY=1" in self.heard, 60)

    def listen(self):
        while True:
            self.heard.append(self.systemd.recv(1000))

    def says(self, words):
        until(lambda: words in self.log.read_text())


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("profiles"))
    service.start()
    yield service
    service.process.terminate()
    assert service.process.wait() == 0
    assert (Driver().status().overrides, list(STATE.iterdir())) == ([], [])


@pytest.fixture
def driver(service):
    """Unlike the usual one, it never switches policies off, which would pause the daemon."""
    return Driver()


def policy_becomes(gpu, name, seconds=30):
    until(lambda: Driver().own_policy(gpu.space.gpu_uuid) == name, seconds)


def test_a_job_gets_its_profile_and_a_bad_reload_changes_nothing(service, gpu):
    gpu.allocate({"x": BLOCK})
    policy_becomes(gpu, "ariadne")
    service.write("mine", 'policy = "adaptive"\n[match]\n')
    service.write("typo", 'policy = "adaptive"\n[parameters]\nworker = 1\n')
    service.process.send_signal(signal.SIGHUP)
    service.says(
        "typo.toml: there is no parameter of adaptive called 'worker'. The nearest is 'workers'"
    )
    assert Driver().own_policy(gpu.space.gpu_uuid) == "ariadne"

    (service.folder / "typo.toml").unlink()
    service.write("mine", 'policy = "adaptive"\nmatch.user = "root"\n')
    service.process.send_signal(signal.SIGHUP)
    policy_becomes(gpu, "adaptive")
    until(lambda: b"WATCHDOG=1" in service.heard)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert (
        f'pid="{os.getpid()}",policy="adaptive"'
        in opener.open("http://127.0.0.1:9835").read().decode()
    )


def test_a_frozen_daemon_costs_a_running_job_only_its_policy(service, gpu):
    gpu.allocate({"x": (gpu.capacity + 8) * BLOCK})
    policy_becomes(gpu, "adaptive")
    gpu.scan("x", op="w")
    service.process.send_signal(signal.SIGSTOP)
    policy_becomes(gpu, "stock", seconds=5)
    gpu.scan("x", op="w")
    service.process.send_signal(signal.SIGCONT)
    policy_becomes(gpu, "adaptive")
    gpu.scan("x", op="w")


def test_policy_off_pauses_the_daemon_until_it_is_reloaded(service, gpu):
    gpu.allocate({"x": BLOCK})
    policy_becomes(gpu, "adaptive")
    Driver().switch_off()
    service.says("paused: switched off by process")
    time.sleep(1.5)
    assert Driver().status().overrides == []
    service.process.send_signal(signal.SIGHUP)
    policy_becomes(gpu, "adaptive")


def test_a_user_gets_an_allowed_profile_for_their_own_job_alone(service, gpu, new_process):
    gpu.allocate({"x": BLOCK})
    policy_becomes(gpu, "adaptive")
    victim, (ours, theirs) = os.getpid(), multiprocessing.Pipe()

    def job():
        with new_process() as own:
            theirs.send(Driver().own_policy(own.space.gpu_uuid))

    def user():
        os.setuid(NOBODY)
        for attempt in (
            lambda: run._ask_daemon("default"),
            lambda: Driver().set_policy("stock", {}, victim),
        ):
            with pytest.raises(UvmctlError) as refusal:
                attempt()
            theirs.send(str(refusal.value))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(SOCKET))
            connection.send(json.dumps({"profile": "open", "pid": victim}).encode())
            assert connection.recv(1000) == b"{}"
            child = multiprocessing.get_context("fork").Process(target=job)
            child.start()
            child.join()
            theirs.recv()

    process = multiprocessing.get_context("fork").Process(target=user)
    process.start()
    theirs.close()
    assert "You may use open, and not 'default'" in ours.recv()
    assert "needs root" in ours.recv()
    assert ours.recv() == "sharing"
    assert Driver().own_policy(gpu.space.gpu_uuid) == "adaptive"
    ours.send(None)
    process.join()


def test_run_passes_signals_and_status_through_and_outlives_a_killed_daemon(service):
    script = "trap 'exit 7' TERM; uvmctl workload run sweep --oversub 130 --json; echo ran"
    script += "; while :; do sleep 0.2; done"
    command = ["uvmctl", "run", "--json", "--profile", "tiled", "--", "sh", "-c", script]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        result = json.loads("".join(iter(job.stderr.readline, "ran\n")))
        service.process.kill()
        service.process.wait()
        until(lambda: not Driver().status().overrides, 5)
        service.start()
        until(lambda: [rule.pid for rule in Driver().status().overrides] == [job.pid])
        job.terminate()
        summary = json.load(job.stdout)
    assert (job.returncode, summary["status"], summary["clock"]) == (7, 7, "modelled")
    assert (result["policy"], result["verified"]) == ("ariadne", True)
    assert 0 < summary["h2d_bytes"] <= result["h2d_bytes"]
    assert summary["energy_j"] >= result["energy_j"] > 0


def test_the_module_reloads_under_the_daemon(service, new_process):
    folder = Path("/sys/module/nvidia_uvm/parameters")
    names = (
        "uvm_enable_debug_procfs",
        "uvm_leak_checker",
        "uvm_perf_fault_batch_count",
        "uvm_perf_thrashing_lapse_usec",
    )
    options = [f"{name}={(folder / name).read_text().strip()}" for name in names]
    until(lambda: subprocess.run(["rmmod", "nvidia_uvm"]).returncode == 0)
    service.says("is not loaded")
    subprocess.run(["insmod", "/run/lab/nvidia-uvm.ko", *options], check=True)
    nodes.repair(nodes.major())
    with new_process() as gpu:
        policy_becomes(gpu, "adaptive")


def test_after_a_crash_the_daemon_turns_nothing_on_until_asked(service, gpu):
    gpu.allocate({"x": BLOCK})
    service.process.kill()
    service.process.wait()
    (STATE / "active").write_text("an earlier boot")
    service.start()
    service.says("did not shut down cleanly")
    policy_becomes(gpu, "stock")
    service.process.send_signal(signal.SIGHUP)
    policy_becomes(gpu, "adaptive")


def test_launches_are_counted_in_the_lab_and_in_a_library(gpu):
    gpu.allocate({"x": BLOCK})
    on_gpu = launches.Counter(os.getpid(), launches.of_process(os.getpid()))
    in_libc = launches.Counter(os.getpid(), launches.in_library(os.getpid(), "libc.so", "getsid"))
    assert (on_gpu.read(), in_libc.read()) == (0, 0)
    gpu.scan("x", passes=3)
    for _ in range(5):
        ctypes.CDLL(None).getsid(0)
    subprocess.run(["true"], check=True)  # a probe must not get in the way of a fork
    assert (on_gpu.read(), in_libc.read()) == (3, 5)
    on_gpu.close()
    in_libc.close()
