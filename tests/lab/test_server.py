import json
import shutil

import pytest

from uvmctl import cache
from uvmctl.driver import build, kernel, source, stock
from uvmctl.lab import standin

pytestmark = pytest.mark.lab


def prepare_driver(folder, branch):
    """Its two modules, as the server's NVIDIA package installs them, and our build in the cache."""
    tree, linux = source.from_package(branch), kernel.from_packages()
    softgpu = standin.build(tree, linux)
    folder.mkdir()
    # The name stands in the module's description, and in its struct module.
    posing = softgpu.module.read_bytes().replace(b"name=softgpu\0", b"name=nvidia\0\0")
    (folder / "nvidia.ko").write_bytes(
        posing.replace(b"softgpu" + bytes(49), b"nvidia" + bytes(50))
    )
    # To spare a whole build, the lab's patched 535 plays NVIDIA's own.
    theirs = build.build(tree, linux, softgpu.symbols, patched=branch == 535)
    shutil.copyfile(theirs.module, folder / "nvidia-uvm.ko")
    build.build(tree, linux, stock.StockDriver(folder / "nvidia-uvm.ko").symbols)
    return {
        "version": tree.version,
        "source": str(tree.root),
        "modules": str(folder),
        "stand_in_for_stock": theirs.build_id,
    }


def test_a_servers_life_with_real_dkms(guest_pytest, tmp_path, monkeypatch):
    drivers = {branch: prepare_driver(tmp_path / str(branch), branch) for branch in (535, 550)}
    misfit = shutil.copytree(drivers[550]["source"], tmp_path / "misfit")
    file = misfit / "nvidia-uvm/uvm_gpu_replayable_faults.c"
    file.write_text(file.read_text().replace("++num_throttled;", "num_throttled += 1;"))
    drivers["misfit"] = drivers[550] | {"source": str(misfit)}
    (tmp_path / "drivers.json").write_text(json.dumps(drivers))

    monkeypatch.setenv("UVMCTL_CACHE", str(cache.root()))
    guest_pytest("server", "-x", "--durations=0")
