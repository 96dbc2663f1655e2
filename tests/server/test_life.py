"""One server's life. The tests run in order, and each starts where the last one ended."""

import os
import signal
import subprocess
import time
from pathlib import Path

from uvmctl.control.client import Driver
from uvmctl.doctor.checks import Examination
from uvmctl.install import nodes, status

SHIM = Path("/tmp/shim")


def test_a_dry_run_changes_nothing(server, uvmctl):
    steps = uvmctl("driver", "install", "--dry-run", "--json")["steps"]
    assert str(server.source) in steps[1]
    assert server.files() == server.files_at_first


def test_a_busy_module_is_left_alone_and_its_holder_named(server, uvmctl):
    nodes.repair(nodes.major())
    with Path("/dev/nvidia-uvm").open() as device:
        holder = subprocess.Popen(["sleep", "600"], stdin=device)
    output = uvmctl("driver", "install", status=1)
    assert f"pid {holder.pid} (sleep)" in output
    assert "--next-boot" in output
    assert holder.poll() is None
    holder.kill()
    holder.wait()
    assert server.files() == server.files_at_first


def test_a_module_that_fails_to_load_is_rolled_back(server, uvmctl):
    sabotage = Path("/etc/modprobe.d/sabotage.conf")
    sabotage.write_text("options nvidia-uvm-uvmctl uvm_perf_fault_coalesce=nonsense\n")
    output = uvmctl("driver", "install", status=1)
    sabotage.unlink()
    assert "The kernel refused" in output
    assert server.loaded() == "stock"
    assert server.files() == server.files_at_first


def kill_when(moment, command):
    """Kills it and its children: as it announces a step, or as it runs a program of that name."""
    SHIM.mkdir(exist_ok=True)
    for shim in SHIM.iterdir():
        shim.unlink()
    if not moment.startswith(("Copy", "Have", "Stop", "Remove")):
        # The real program does its work first, so that the kill comes between two changes.
        (SHIM / moment).write_text(f'#!/bin/sh\nPATH=${{PATH#*:}} {moment} "$@"\nkill -9 0\n')
        (SHIM / moment).chmod(0o755)
    environment = os.environ | {"PATH": f"{SHIM}:{os.environ['PATH']}"}
    with subprocess.Popen(
        ["uvmctl", "driver", command],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
    ) as process:
        for line in process.stderr:
            if f"] {moment}" in line:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL


def test_a_kill_at_each_step_leaves_a_module_that_loads_and_a_rerun_finishes(server, uvmctl):
    for moment in ("Copy", "strip", "depmod", "Have DKMS", "Have modprobe"):
        kill_when(moment, "install")
        assert server.loaded() == "stock"
        server.reboot()
        server.loaded()
    server.sh(f"rmmod nvidia_uvm && modprobe -i {server.package}-uvm uvm_perf_fault_batch_count=64")
    kill_when("rmmod", "install")
    assert status.read().loaded is None

    Path("/dev/nvidia-uvm").unlink()
    server.sh("mknod -m 660 /dev/nvidia-uvm c 60 0 && chgrp 44 /dev/nvidia-uvm")
    Path("/run/cdi").mkdir()
    edits = "containerEdits:\n  deviceNodes:\n  - {path: /dev/nvidia-uvm, major: 60}\n"
    Path("/run/cdi/nvidia.yaml").write_text(edits)
    now = uvmctl("driver", "install", "--json")
    Path("/run/cdi/nvidia.yaml").unlink()

    assert (server.loaded(), now["loaded"], now["reason"]) == ("ours", "uvmctl", None)
    assert now["loaded_build_id"] == now["installed_build_id"] == Driver().build_id
    assert "/run/cdi/nvidia.yaml" in now["container_problems"][0]
    node = Path("/dev/nvidia-uvm").stat()
    assert (node.st_mode & 0o777, node.st_gid) == (0o660, 44)
    assert "DKMS" in server.sh("modinfo -F signer nvidia-uvm-uvmctl")


def test_the_doctor_finds_nothing_wrong_and_bundles_no_command_line(server, uvmctl):
    with Path("/dev/nvidia-uvm").open() as device:
        holder = subprocess.Popen(
            ["sh", "-c", "sleep 600; : s3cret"], stdin=device, start_new_session=True
        )
    report = uvmctl("doctor", "--json", "--bundle", "/tmp/bundle.json")
    os.killpg(holder.pid, signal.SIGKILL)
    holder.wait()
    unwell = [f["check"] for f in report["findings"] if f["level"] not in ("ok", "skipped")]
    assert unwell == ["holders"]
    bundle = Path("/tmp/bundle.json").read_text()
    assert f"pid {holder.pid} (sh)" in bundle
    assert "s3cret" not in bundle
    while Path("/sys/module/nvidia_uvm/refcnt").read_text() != "0\n":
        time.sleep(0.1)


def test_a_container_with_the_old_major_number_is_named(server):
    script = "mount -t tmpfs dev /dev; mknod /dev/nvidia-uvm c 60 0; echo; exec sleep 600"
    with subprocess.Popen(
        ["unshare", "-m", "--propagation=unchanged", "sh", "-c", script], stdout=subprocess.PIPE
    ) as container:
        container.stdout.readline()
        problems = nodes.container_problems()
        container.kill()
    assert f"pid {container.pid} " in problems[0]


def test_the_next_boot_loads_ours_with_no_policy_on(server):
    Driver().set_policy("adaptive", {})
    server.reboot()
    assert (server.loaded(), Driver().status().default.policy) == ("ours", "stock")
    server.sh(f"rmmod nvidia_uvm && modprobe {server.package}-uvm uvm_perf_fault_batch_count=64")
    assert server.loaded() == "ours"


def test_a_rule_that_has_nvidia_pull_in_nvidia_uvm_does_not_loop(server):
    rule = Path("/etc/modprobe.d/softdep.conf")
    rule.write_text(f"softdep {server.package} post: nvidia-uvm\n")
    server.sh("rmmod nvidia_uvm nvidia && timeout 30 modprobe nvidia-uvm")
    rule.unlink()
    assert server.loaded() == "ours"


def test_the_kernels_own_package_hooks_remove_and_rebuild_it(server):
    server.sh(f"/etc/kernel/prerm.d/dkms {server.release}")
    assert not list(server.modules.rglob("*.ko"))
    server.sh(f"dkms add {server.package}/{server.version}")  # it went with its last kernel
    server.sh(f"/etc/kernel/postinst.d/dkms {server.release}")
    server.reboot()
    assert server.loaded() == "ours"


def test_a_module_for_another_release_is_never_loaded(server):
    hook = Path(f"/etc/dkms/{server.package}.conf")
    server.sh(f"mv {hook} /tmp/hook")
    server.install_driver(535)
    server.reboot()
    server.sh(f"mv /tmp/hook {hook}")
    assert server.parameter("uvmctl_build_id") == server.drivers["535"]["stand_in_for_stock"]
    assert "built for driver 550" in Path("/run/uvmctl/fallback").read_text()

    server.sh("/usr/lib/uvmctl/refresh")  # as the unit does at each boot
    server.reboot()
    assert (status.read().reason, Driver().version) == (None, server.version)


def test_a_driver_that_the_patch_does_not_fit_runs_stock_and_status_says_why(server, uvmctl):
    output = server.install_driver("misfit")
    server.reboot()
    assert server.loaded() == "stock"
    assert "no place for uvmctl_hook_batch_end" in output
    assert "no place for uvmctl_hook_batch_end" in uvmctl("driver", "status")


def test_a_driver_upgrade_gets_a_rebuild(server):
    server.install_driver(550)
    assert "next loaded" in status.read().reason
    server.reboot()
    assert (server.loaded(), status.read().reason) == ("ours", None)


def test_uninstall_survives_kills_and_leaves_the_machine_as_it_was(server, uvmctl):
    for moment in ("Stop", "depmod"):
        kill_when(moment, "uninstall")
    assert "cut short" in status.read().reason
    Driver().set_policy("adaptive", {})
    with Path("/dev/nvidia-uvm").open():
        assert "until the next boot" in uvmctl("driver", "uninstall")
        assert Driver().status().default.policy == "stock"
    uvmctl("driver", "uninstall")
    assert server.loaded() == "stock"

    # NVIDIA's own package has been built again since, and DKMS's logs of that are dated.
    before, after = (
        {path: entry for path, entry in files.items() if path.name != "make.log"}
        for files in (server.files_at_first, server.files())
    )
    assert after == before


def test_under_lockdown_policies_work_and_an_untrusted_key_unloads_nothing(server, uvmctl):
    lab_build = Path("/run/lab/nvidia-uvm.ko")
    server.sh(f"rmmod nvidia_uvm && insmod {lab_build}")
    server.sh("mount -t securityfs none /sys/kernel/security")
    Path("/sys/kernel/security/lockdown").write_text("integrity")

    assert uvmctl("policy", "set", "adaptive", "--json")["policy"] == "adaptive"
    assert Path("/sys/kernel/debug/uvmctl/gpus").read_text().startswith("gpu")
    assert "integrity" in Examination().lockdown()
    assert "mokutil --import /var/lib/dkms/mok.pub" in uvmctl("driver", "install", status=1)
    assert Driver().status().default.policy == "adaptive"
    assert not list(Path("/usr/src").glob("uvmctl*"))
