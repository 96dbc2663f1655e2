"""Measures NVIDIA's ioctl structures with the C compiler, since they differ between releases."""

import json
import re
from pathlib import Path

from uvmctl import tools
from uvmctl.driver.source import DriverSource

_HEADERS = ("uvm_ioctl.h", "uvm_linux_ioctl.h", "uvm_test_ioctl.h")

_PROGRAM = """
#include <stddef.h>
#include <stdio.h>
#define COMMAND(name) printf(#name " . %lu %zu\\n", (long)(name), sizeof(name##_PARAMS));
#define FIELD(name, field) printf(#name " " #field " %zu %zu\\n", \\
    offsetof(name##_PARAMS, field), sizeof(((name##_PARAMS *)0)->field));
"""


def _field_names(body: str) -> list[str]:
    body = re.sub(r"\{.*\}|\[.*?\]|NV_ALIGN_BYTES\(\d+\)", "", body, flags=re.DOTALL)
    return re.findall(r"\w\s+(\w+)\s*;", body)


def write_layouts(source: DriverSource, output: Path) -> None:
    """Writes {command: {".": [number, size], field: [offset, size]}} as JSON."""
    uvm = source.root / "nvidia-uvm"
    text = "".join((uvm / header).read_text() for header in _HEADERS)
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL)

    calls = []
    for body, name in re.findall(r"^typedef struct\s*\{([^#]*?)^\} (\w+);", text, re.MULTILINE):
        if (command := name.removesuffix("_PARAMS")) != name:
            calls += [f"#ifdef {command}", f"COMMAND({command})"]
            calls += [f"FIELD({command}, {field})" for field in _field_names(body)] + ["#endif"]

    program = output.with_suffix(".c")
    includes = "".join(f'#include "{header}"\n' for header in _HEADERS)
    program.write_text("\n".join([includes, _PROGRAM, "int main(void) {", *calls, "}\n"]))
    executable = output.with_suffix(".out")
    tools.run("gcc", "-I", uvm, "-I", source.root / "common/inc", "-o", executable, program)

    layouts: dict[str, dict[str, tuple[int, int]]] = {}
    for command, field, position, size in map(str.split, tools.run(str(executable)).splitlines()):
        layouts.setdefault(command, {})[field] = (int(position), int(size))
    output.write_text(json.dumps(layouts))
