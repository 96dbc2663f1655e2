import json
import re
import shutil
import tomllib

import pytest

from uvmctl import tools
from uvmctl.driver import build, kernel, patching, source
from uvmctl.errors import UvmctlError
from uvmctl.lab import standin
from uvmctl.resources import DRIVER_PATCHES

pytestmark = pytest.mark.lab


@pytest.fixture
def tree(tmp_path):
    source.copy(source.from_package(), tmp_path / "tree")
    return tmp_path / "tree"


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_the_series_only_inserts_lines_and_every_hook_is_checked():
    patches = "".join(file.read_text() for file in DRIVER_PATCHES.glob("*.patch"))
    table = tomllib.loads((DRIVER_PATCHES / "hooks.toml").read_text())
    assert not re.search(r"^-(?!--)", patches, re.MULTILINE)
    inserted = re.findall(r"^\+\s+(\w+)\(", patches, re.MULTILINE)
    assert sorted(inserted) == sorted(hook for hooks in table.values() for hook in hooks)


@pytest.mark.parametrize("branch", source.DEBIAN_SUITES)
def test_the_series_fits_each_packaged_driver(tmp_path, branch):
    source.copy(source.from_package(branch), tmp_path)
    patching.apply(tmp_path, "0")
    assert "uvmctl_hook_victim" in (tmp_path / "nvidia-uvm/uvm_pmm_gpu.c").read_text()


def test_a_tree_that_would_need_fuzz_is_refused_and_left_alone(tree, uvmctl):
    file = tree / "nvidia-uvm/uvm_gpu_replayable_faults.c"
    replace(file, "++num_throttled;", "num_throttled += 1;")
    before = source.from_folder(tree).digest
    result = uvmctl("driver", "build", "--source", tree)
    assert result.returncode == 1
    assert "no place for uvmctl_hook_batch_end" in result.stderr
    assert source.from_folder(tree).digest == before


def test_a_hook_in_the_wrong_function_is_refused(tree):
    replace(tree / "nvidia-uvm/uvm_pmm_gpu.c", "pick_root_chunk_to_evict", "something_else")
    with pytest.raises(UvmctlError, match="uvmctl_hook_victim landed in something_else"):
        patching.apply(tree, "0")


def test_a_build_is_only_nvidia_uvm_and_is_cached_by_content(tree, uvmctl, tmp_path):
    release = kernel.from_packages().release
    options = ["driver", "build", "--json"]
    first = json.loads(uvmctl(*options, "--driver-version", "550", "--out", "out").stdout)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["nvidia-uvm.ko"]
    assert tools.run("modinfo", "-Fversion", first["module"]).strip() == first["driver_version"]
    assert first["kernel"] in (release, kernel.platform.release())

    second = json.loads(uvmctl(*options, "--source", tree).stdout)
    assert (second["cached"], second["build_id"]) == (True, first["build_id"])


def test_symbol_versions_are_read_from_the_installed_stock_module(tmp_path):
    tree, target = source.from_package(), kernel.from_packages()
    symbols = standin.build(tree, target).symbols
    server = kernel.Kernel(tmp_path, target.release)
    (server.modules / "updates/dkms").mkdir(parents=True)
    assert build.installed_symbols(tree, server) is None

    installed = server.modules / "updates/dkms/nvidia-current-open-uvm.ko"
    shutil.copyfile(build.build(tree, target, symbols, patched=False).module, installed)
    tools.run("xz", installed)
    found = {tuple(line.split()[:2]) for line in build.installed_symbols(tree, server).splitlines()}
    assert len(found) > 60
    assert found <= {tuple(line.split()[:2]) for line in symbols.splitlines()}
    assert build.installed_symbols(source.DriverSource(tree.root, "550.0"), server) is None
