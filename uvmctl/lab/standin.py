"""Builds softgpu.ko against one driver tree's own headers."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from uvmctl import cache
from uvmctl.driver import source as sources
from uvmctl.driver.kernel import Kernel
from uvmctl.driver.make import make
from uvmctl.driver.source import DriverSource
from uvmctl.lab import layouts
from uvmctl.resources import SOFTGPU


@dataclass(frozen=True)
class StandIn:
    folder: Path

    @property
    def module(self) -> Path:
        return self.folder / "softgpu.ko"

    @property
    def layouts(self) -> Path:
        return self.folder / "layouts.json"

    @property
    def symbols(self) -> str:
        """Without the build's path, so that only a change of interface relinks the driver."""
        lines = (self.folder / "Module.symvers").read_text().splitlines(keepends=True)
        return "".join(sorted(re.sub(r"\t\S*softgpu\t", "\tsoftgpu\t", line) for line in lines))


def _unsupported_calls(source: DriverSource) -> str:
    header = (source.root / "common/inc/nv_uvm_interface.h").read_text()
    declared = re.findall(r"^(?:NV_STATUS|void)\s+nvUvmInterface(\w+)\s*\(", header, re.MULTILINE)
    ours = "".join(file.read_text() for file in SOFTGPU.glob("*.c"))
    defined = re.findall(r"(?:nvUvmInterface|SUCCEEDS\(|REGISTRATION\()(\w+)", ours)
    defined += re.findall(r"REGISTRATION\(\w+, (\w+)", ours)
    return "".join(f"UNSUPPORTED({name});\n" for name in sorted(set(declared) - set(defined)))


def build(source: DriverSource, kernel: Kernel) -> StandIn:
    def fill(folder: Path) -> None:
        shutil.copytree(SOFTGPU, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (folder / "unsupported_calls.h").write_text(_unsupported_calls(source))
        # A copy, since make cannot cope with every path that a user's tree may have.
        sources.copy(source, folder / "nvidia")
        arguments = ["-C", str(kernel.build), f"M={folder}", "modules"]
        arguments += [f"NV_SOURCE={folder}/nvidia", f"NV_VERSION={source.version}"]
        make("Building the software GPU", folder, arguments, len(list(SOFTGPU.glob("*.c"))) + 1)
        shutil.rmtree(folder / "nvidia")
        layouts.write_layouts(source, StandIn(folder).layouts)

    ours = cache.digest_files(SOFTGPU, cache.files_under(SOFTGPU))
    key = cache.digest(ours, Path(layouts.__file__).read_bytes(), source.digest, kernel.digest)
    return StandIn(cache.entry(f"softgpu/{key}", fill))
