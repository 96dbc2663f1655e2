"""Measures the structures of NVIDIA's own module, which ships no type information."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from uvmctl import cache, lab, tools
from uvmctl.driver import build as builds
from uvmctl.driver import source as sources
from uvmctl.driver.kernel import Kernel
from uvmctl.driver.source import DriverSource

_PROGRAM = Path(__file__).with_suffix(".c")
_HEADER = "offsets.h"


def _read_values(module: Path) -> dict[str, str]:
    values = dict(re.findall(r"^([A-Z_]+): *(\d+)$", tools.run("modinfo", module), re.MULTILINE))
    for name in re.findall(r"^BIT_FIELD\((\w+)", _PROGRAM.read_text(), re.MULTILINE):
        dump = module.with_name(name)
        tools.run("objcopy", f"--dump-section=.bit.{name}={dump}", module)
        values[name] = str(int.from_bytes(dump.read_bytes(), "little").bit_length() - 1)
    return values


def build(source: DriverSource, kernel: Kernel, debug: bool = False) -> Path:
    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            work, program = Path(scratch), f"nvidia-uvm/{_PROGRAM.name}"
            sources.copy(source, work)
            shutil.copyfile(_PROGRAM, work / program)
            (work / "nvidia.symvers").touch()
            title = f"Reading the layout of driver {source.version}, once"
            builds.compile_in(work, source, kernel, title, debug, only=program)
            values = _read_values(work / builds.MODULE)
        (folder / _HEADER).write_text("".join(f"#define {k} {v}\n" for k, v in values.items()))

    key = cache.digest(source.digest, kernel.digest, _PROGRAM.read_bytes(), str(debug))
    return cache.entry(f"offsets/{key}", fill) / _HEADER


def of_loaded_module() -> str:
    """As C definitions."""
    if lab.in_guest():
        return (lab.GUEST_FILES / _HEADER).read_text()
    release = os.uname().release
    installed = sources.of_release(Path("/sys/module/nvidia_uvm/version").read_text().strip())
    with sources.as_dkms_builds_it(installed, release) as source:
        return build(source, Kernel(Path("/"), release)).read_text()
