"""A driver with a bug of each kind that a patch could bring in must fail the lab."""

import re
import shutil
import sys

import pytest

from uvmctl.driver import source

pytestmark = pytest.mark.lab

# By file and function: a statement for its start. The number in `planted` arms one of them.
FAULTS = {
    "dropped TLB invalidate": (
        "uvm_tlb_batch.c",
        "uvm_tlb_batch_end",
        "if (planted == 1 && batch->tree->type == UVM_PAGE_TREE_TYPE_USER) return;",
    ),
    "dropped wait for a copy": (
        "uvm_va_block.c",
        "block_copy_end_push",
        "if (planted == 2) { uvm_push_end(push); return push_status; }",
    ),
    "lost dirty page": (
        "uvm_va_block.c",
        "block_page_is_clean",
        "if (planted == 3 && UVM_ID_IS_CPU(dst_id) && page_index == 77) return true;",
    ),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted") / "tree"
    shutil.copytree(source.from_package().root, folder, symlinks=True)
    for name, function, statement in FAULTS.values():
        file = folder / "nvidia-uvm" / name
        definition = rf"^(\w[^\n;(]*\b{function}\([^;{{]*\)\s*\{{)(.*?^\}})"
        planted = rf"extern int planted;\n\1 {statement} {{\2}}"
        text, found = re.subn(definition, planted, file.read_text(), flags=re.S | re.M)
        assert found == 1
        file.write_text(text)
    with (folder / "nvidia-uvm/uvm_tlb_batch.c").open("a") as file:
        file.write("\nint planted;\nmodule_param(planted, int, 0444);\n")
    return folder


def options(tree, number):
    return "--source", tree, "--gpu-memory", "32M", "--param", f"planted={number}"


def sweep(uvmctl, tree, number):
    program = "from uvmctl.workloads import runner; runner.run('sweep', 175)"
    run = ("lab", "run", "--unpatched", "--timeout", "300", *options(tree, number))
    return uvmctl(*run, "--", sys.executable, "-c", program)


def test_the_tree_passes_with_no_fault_armed(uvmctl, tree):
    result = sweep(uvmctl, tree, 0)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("number", [1, 2, 3], ids=list(FAULTS))
def test_each_fault_fails_the_lab(uvmctl, tree, number):
    result = sweep(uvmctl, tree, number)
    assert (result.returncode, "wrong byte" in result.stderr) == (125, True)


def test_a_benchmarks_tags_show_a_lost_page_too(uvmctl, tree):
    cell = ("--workload", "sweep", "--oversub", "175", "--policy", "unpatched")
    result = uvmctl("bench", *cell, *options(tree, 3))
    assert (result.returncode, "wrong byte" in result.stderr, result.stdout) == (125, True, "")
