import errno
import fcntl
import json
import os
import subprocess
import threading
import time

import numpy as np
import pytest

from uvmctl.control import abi
from uvmctl.errors import UvmctlError
from uvmctl.lab.uvm import BLOCK

SOFTGPU_UUID = "GPU-50f769b0-0000-4000-8000-000000000001"
OTHER_UUID = "GPU-11111111-2222-3333-4444-555555555555"


def first_touch(gpu, name):
    """Bytes moved for one touch: 64 KiB under stock, the whole block under ariadne."""
    gpu.allocate({name: BLOCK})
    return gpu.touch(name, 0)["h2d_bytes"]


def test_set_show_and_off_from_the_command_line(uvmctl, driver):
    assert uvmctl("policy", "set", "sharing", "sharing_threshold=7").returncode == 0
    shown = json.loads(uvmctl("policy", "show", "--json").stdout)
    assert (shown["policy"], shown["parameters"]) == ("sharing", {"sharing_threshold": 7})

    after = json.loads(uvmctl("policy", "off", "--json").stdout)
    assert (after["policy"], after["overrides"]) == ("stock", [])
    assert after["off_reason"].startswith("switched off by process")


@pytest.mark.parametrize(
    ("name", "given", "scope", "message"),
    [
        ("fastest", {}, {}, "Choose from: stock, sharing, ariadne"),
        ("ariadne", {"remote_us": "5", "speed": "1"}, {}, "It has: sharing_threshold, "),
        ("ariadne", {"sharing_threshold": "17"}, {}, "from 0 to 16"),
        ("ariadne", {"remote_us": "-1"}, {}, "from 0 to 10000000"),
        ("ariadne", {"remote_us": str(2**32 + 1)}, {}, "from 0 to 10000000"),
        ("stock", {"remote_us": "1"}, {}, "It has none"),
        ("ariadne", {}, {"pid": 4_000_000}, "No process"),
        ("ariadne", {}, {"gpu": "0"}, "not a GPU's UUID"),
    ],
)
def test_a_bad_setting_changes_nothing_and_says_what_is_valid(driver, name, given, scope, message):
    driver.set_policy("sharing", {"sharing_threshold": "5"})
    before = driver.status()
    with pytest.raises(UvmctlError, match=message):
        driver.set_policy(name, given, **scope)
    assert driver.status() == before


@pytest.mark.parametrize("rule", [abi.Rule(policy=99), abi.Rule(policy=1, values=(17,))])
def test_the_module_checks_rules_itself(driver, rule):
    with open("/dev/nvidia-uvm") as device, pytest.raises(OSError) as raised:  # noqa: PTH123
        fcntl.ioctl(device, abi.SET_RULE, rule)
    assert raised.value.errno == errno.ERANGE
    assert driver.status().default.policy == "stock"


def test_an_ordinary_user_may_look_but_not_change(driver):
    driver.set_policy("sharing", {})
    os.seteuid(65534)
    try:
        for change in (driver.switch_off, lambda: driver.set_policy("ariadne", {})):
            with pytest.raises(UvmctlError, match="sudo"):
                change()
        assert driver.status().default.policy == "sharing"
        assert not os.access("/sys/kernel/debug/uvmctl/blocks", os.R_OK, effective_ids=True)
    finally:
        os.seteuid(0)


def test_a_rule_reaches_only_its_process_or_gpu(gpu, driver):
    driver.set_policy("ariadne", {}, pid=1)
    driver.set_policy("ariadne", {}, gpu=OTHER_UUID)
    assert first_touch(gpu, "a") == 64 << 10

    driver.set_policy("ariadne", {}, gpu=SOFTGPU_UUID)
    assert first_touch(gpu, "b") == BLOCK

    driver.set_policy("stock", {}, pid=os.getpid())
    assert first_touch(gpu, "c") == 64 << 10
    assert driver.own_policy(gpu.space.gpu_uuid) == "stock"
    assert len(driver.status().overrides) == 4


def test_a_rule_ends_with_its_process(driver):
    with subprocess.Popen(["sleep", "60"]) as child:
        driver.set_policy("ariadne", {}, pid=child.pid)
        assert [rule.pid for rule in driver.status().overrides] == [child.pid]
        child.kill()
    assert driver.status().overrides == []


def test_a_full_table_of_rules_refuses_new_ones_but_takes_changes(driver):
    uuids = [f"{number:032x}" for number in range(1, abi.MAX_RULES // 2 + 2)]
    for uuid in uuids[:-1]:
        driver.set_policy("sharing", {}, gpu=uuid)
    with pytest.raises(UvmctlError, match="policy off"):
        driver.set_policy("sharing", {}, gpu=uuids[-1])
    driver.set_policy("ariadne", {}, gpu=uuids[0])
    assert [rule.policy for rule in driver.status().overrides] == ["ariadne"] + ["sharing"] * 63


def test_a_switch_takes_effect_within_a_running_launch(gpu, driver):
    blocks = gpu.capacity * 2
    gpu.allocate({"x": blocks * BLOCK})
    laps = np.tile(np.arange(blocks) * BLOCK, 6)
    launch = threading.Thread(target=gpu.touch, args=("x", laps))
    start = driver.status().counters
    launch.start()
    while driver.status().counters["evictions"] == start["evictions"]:
        time.sleep(0.001)
    assert driver.status().counters["remote_pins"] == start["remote_pins"]

    driver.set_policy("ariadne", {})
    launch.join()
    assert driver.status().counters["remote_pins"] > start["remote_pins"]
