"""Rules for cgroups and descendants, protected shares, weights, and the lease."""

import multiprocessing
import os
import re
import time
from pathlib import Path

import pytest

from uvmctl.control import abi, cgroups
from uvmctl.control.policies import Rule
from uvmctl.errors import UvmctlError
from uvmctl.lab.uvm import BLOCK


def in_child(function):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def resident(driver):
    return next(row.gpu_bytes for row in driver.usage() if row.pid == os.getpid()) // BLOCK


@pytest.fixture
def thrash(new_process):
    def run():
        with new_process() as other:
            other.allocate({"x": (other.capacity + 8) * BLOCK}, untouched=True)
            other.scan("x", passes=2)
            other.verify()

    return lambda: in_child(run)


@pytest.mark.parametrize(
    ("share", "prefetched", "least", "most"),
    [
        ({}, False, 0, 0),
        ({"protect_percent": 25}, False, 8, 8),
        ({"protect_percent": 25}, True, 8, 8),
        ({"protect_percent": 90}, False, 26, 26),
        ({"weight": 200}, False, 19, 21),
    ],
)
def test_what_a_job_keeps_beside_one_that_thrashes(
    gpu, driver, thrash, share, prefetched, least, most
):
    gpu.allocate({"x": 26 * BLOCK})
    if prefetched:
        gpu.space.migrate(gpu.addresses["x"], 26 * BLOCK, gpu.space.gpu_uuid)
    else:
        gpu.scan("x")
    driver.set_policy("stock", {}, os.getpid(), **share)
    thrash()
    assert least <= resident(driver) <= most


def test_shares_that_add_up_to_more_than_all_starve_nobody(gpu, driver, thrash):
    driver.set_policy("stock", {}, protect_percent=90)
    gpu.allocate({"x": 26 * BLOCK})
    gpu.scan("x")
    thrash()
    assert resident(driver) < 26


def test_the_most_precise_rule_wins(driver, new_process):
    outer = Path("/sys/fs/cgroup/outer")
    (outer / "inner").mkdir(parents=True)

    def policy_in(cgroup):
        def ask():
            (cgroup / "cgroup.procs").write_text("0")
            with new_process() as gpu:
                return driver.own_policy(gpu.space.gpu_uuid)

        return in_child(ask)

    driver.set_policy("sharing", {}, cgroup=cgroups.id_of("/outer"))
    assert [policy_in(c) for c in (outer.parent, outer, outer / "inner")] == [
        "stock",
        "sharing",
        "sharing",
    ]
    driver.set_policy("ariadne", {}, cgroup=cgroups.id_of(str(outer / "inner")))
    assert [policy_in(c) for c in (outer, outer / "inner")] == ["sharing", "ariadne"]
    driver.set_rule(Rule("adaptive", {}, os.getpid(), descendants=True, leased=True))
    assert [policy_in(c) for c in (outer.parent, outer)] == ["adaptive", "sharing"]

    (outer / "inner").rmdir()
    cgroups.forget_removed(driver)
    assert [rule.policy for rule in driver.status().overrides if rule.cgroup] == ["sharing"]
    outer.rmdir()
    with pytest.raises(UvmctlError, match="no cgroup"):
        cgroups.id_of("/outer")


def test_a_lease_that_runs_out_undoes_its_mappings_and_says_why(gpu, driver):
    driver.set_policy("sharing", {})
    gpu.allocate({"x": 4 * BLOCK})
    driver.set_rule(Rule("adaptive", {}, os.getpid(), leased=True))
    began = time.monotonic()
    gpu.touch("x", 0, stride=BLOCK, count=4)
    assert gpu.places("x") == ["remote"] * 4
    while driver.status().overrides:
        time.sleep(0.05)
    assert abi.LEASE_MS / 1000 - 0.5 < time.monotonic() - began < 5
    assert "lease" in driver.status().off_reason
    gpu.touch("x", 0, stride=BLOCK, count=4)
    assert (driver.own_policy(gpu.space.gpu_uuid), gpu.places("x")) == ("sharing", ["resident"] * 4)


def test_root_runs_a_job_under_a_profile_of_its_own_with_no_daemon(uvmctl, driver, tmp_path):
    (tmp_path / "mine.toml").write_text('policy = "sharing"\nprotect_percent = 20\n')
    (tmp_path / "other.toml").write_text("not a profile")
    script = "uvmctl policy show; kill -USR1 $$"
    result = uvmctl("run", "--profiles", tmp_path, "--profile", "mine", "--", "sh", "-c", script)
    assert re.search(r"and below +sharing .*20% protected", result.stdout)
    assert (result.returncode, "status 138" in result.stderr) == (138, True)
    assert driver.status().overrides == []
