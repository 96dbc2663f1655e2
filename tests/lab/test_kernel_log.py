import pytest

from uvmctl.lab.kernel_log import TEST_MARKER, first_trouble

DELIBERATE = "[9.1] nvidia-uvm: uvm_mmu.c:1 uvm_page_tree_init[pid:1] Assert failed, condition x"
OTHER = "[9.2] nvidia-uvm: uvm_lock.c:1 __uvm_record_lock[pid:1] Assert failed, condition y"


@pytest.mark.parametrize(
    ("lines", "trouble"),
    [
        (["[2.5] softgpu: loading out-of-tree module taints kernel."], None),
        ([DELIBERATE], DELIBERATE),
        ([f"{TEST_MARKER}PAGE_TREE", DELIBERATE], None),
        ([f"{TEST_MARKER}PAGE_TREE", DELIBERATE, OTHER], OTHER),
        ([f"{TEST_MARKER}PAGE_TREE", f"{TEST_MARKER}none", DELIBERATE], DELIBERATE),
        ([f"{TEST_MARKER}MEM_SANITY", DELIBERATE], DELIBERATE),
    ],
)
def test_an_assertion_is_excused_only_within_the_test_that_trips_it(lines, trouble):
    assert first_trouble("\r\n".join(lines)) == trouble
