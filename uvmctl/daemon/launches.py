"""Counts a process's kernel launches: progress, which no placement of memory can fake.

Fewer faults prove nothing, since zero-copy raises none however slow it is.
"""

import contextlib
import ctypes
import os
import re
import struct
from functools import cache
from pathlib import Path

from uvmctl import lab, tools

_FUNCTIONS = r"cu(?:LaunchKernel(?:Ex)?|LaunchCooperativeKernel|GraphLaunch)(?:_ptsz)?"
_PERF_EVENT_OPEN = 298  # on x86-64
_CLOSE_ON_EXEC = 8
_ATTRIBUTE_BYTES = 72
_MOST_COUNTERS = 4096

# The kind of probe, its file or kernel function, and its offset there.
Probe = tuple[str, bytes, int]

_libc = ctypes.CDLL(None, use_errno=True)


@cache
def _offsets(library: Path, _identity: tuple[int, int], functions: str) -> list[int]:
    listing = tools.run("objdump", "--dynamic-syms", "--section-headers", library)
    text = re.search(r" \.text +\w+ +(\w+) +\w+ +(\w+)", listing)
    found = re.findall(rf"^(\w+) .*\.text\s.*\s(?:{functions})$", listing, re.MULTILINE)
    shift = int(text[2], 16) - int(text[1], 16) if text else 0
    return sorted({int(address, 16) + shift for address in found})


def in_library(pid: int, name: str = "libcuda.so", functions: str = _FUNCTIONS) -> list[Probe]:
    """Only in a file of root's: the daemon does not parse what a user has written."""
    maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    match = re.search(rf"^0*(\w+)-0*(\w+) r-xp .*/{re.escape(name)}[\w.]*$", maps, re.MULTILINE)
    if not match:
        return []
    with Path(f"/proc/{pid}/map_files/{match[1]}-{match[2]}").open("rb") as file:
        facts = os.fstat(file.fileno())
        if facts.st_uid or facts.st_mode & 0o022:
            return []
        # By our own descriptor, so that the process cannot swap the file meanwhile.
        held = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        offsets = _offsets(held, (facts.st_dev, facts.st_ino), functions)
    return [("uprobe", os.fsencode(file.name), offset) for offset in offsets]


def of_process(pid: int) -> list[Probe]:
    return [("kprobe", b"softgpu_launch", 0)] if lab.in_guest() else in_library(pid)


def _open(probe: Probe, thread: int) -> int:
    """Never inherited: the kernel would read our pointer in the job's memory, and fail its fork."""
    kind, place, offset = probe
    source = int(Path("/sys/bus/event_source/devices", kind, "type").read_text())
    name = ctypes.create_string_buffer(place)
    attribute = struct.pack("II48xQQ", source, _ATTRIBUTE_BYTES, ctypes.addressof(name), offset)
    descriptor: int = _libc.syscall(_PERF_EVENT_OPEN, attribute, thread, -1, -1, _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class Counter:
    """A probe that only counts. It holds no module, and needs no bcc."""

    def __init__(self, pid: int, probes: list[Probe]) -> None:
        self._pid, self._probes = pid, probes
        self._descriptors: dict[int, list[int]] = {}
        self._of_ended = 0

    def _sum(self, thread: int) -> int:
        return sum(int.from_bytes(os.read(d, 8), "little") for d in self._descriptors[thread])

    def _drop(self, thread: int) -> None:
        self._of_ended += self._sum(thread)
        for descriptor in self._descriptors.pop(thread):
            os.close(descriptor)

    def read(self) -> int:
        """A new thread counts from the next reading on."""
        threads = {int(path.name) for path in Path(f"/proc/{self._pid}/task").iterdir()}
        for thread in self._descriptors.keys() - threads:
            self._drop(thread)
        for thread in sorted(threads - self._descriptors.keys()):
            if len(self._descriptors) * len(self._probes) >= _MOST_COUNTERS:
                break
            opened = self._descriptors[thread] = []
            with contextlib.suppress(ProcessLookupError):
                opened.extend(_open(probe, thread) for probe in self._probes)
        return self._of_ended + sum(map(self._sum, self._descriptors))

    def close(self) -> None:
        for thread in list(self._descriptors):
            self._drop(thread)
