"""Times the policies' decisions natively, on this machine's CPU."""

import ctypes
import tempfile
import timeit
from functools import partial
from pathlib import Path

from uvmctl import tools
from uvmctl.bench import contenders
from uvmctl.cli.common import print_table
from uvmctl.errors import exit_on_error
from uvmctl.resources import DRIVER_PATCHES

_GIBS = (1, 8, 80)
_BLOCKS_PER_GIB = 512
_FAULTS = 2_000_000

# No libc and no floating point: a policy that needs either does not link.
_FLAGS = (
    "-shared -fPIC -O2 -Wall -Werror -ffreestanding -nostdlib -mgeneral-regs-only -Wl,-zdefs "
    "-fno-stack-protector"
)


def compile_policies(folder: Path) -> ctypes.CDLL:
    policies, library = DRIVER_PATCHES / "src/policies", folder / "policies.so"
    sources = [*policies.glob("*.c"), Path(__file__).with_suffix(".c")]
    tools.run("gcc", *_FLAGS.split(), "-I", policies, "-o", library, *sources)
    return ctypes.CDLL(str(library))


def _fault_ns(library: ctypes.CDLL, name: str, gib: int) -> float:
    policy = ctypes.byref(ctypes.c_char.in_dll(library, f"uvmctl_policy_{name}"))
    replay = partial(library.replay, policy, gib * _BLOCKS_PER_GIB, _FAULTS)
    return min(timeit.repeat(replay, number=1)) / _FAULTS * 1e9


def main() -> None:
    rows = [["ns a fault", *(f"{gib} GiB" for gib in _GIBS)]]
    with tempfile.TemporaryDirectory() as folder:
        library = compile_policies(Path(folder))
        for name in contenders.policies()[1:]:
            rows.append([name, *(f"{_fault_ns(library, name, gib):.0f}" for gib in _GIBS)])
    print_table(rows, right_from=1)


if __name__ == "__main__":
    with exit_on_error():
        main()
