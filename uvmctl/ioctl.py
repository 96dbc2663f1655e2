"""Linux's encoding of ioctl numbers, and plain values from ctypes structures."""

import ctypes

WRITE, READ = 1, 2


def number(direction: int, kind: int, index: int, argument: type[ctypes.Structure] | None) -> int:
    return direction << 30 | (ctypes.sizeof(argument) if argument else 0) << 16 | kind << 8 | index


def counts(structure: ctypes.Structure) -> dict[str, int]:
    return {field[0]: getattr(structure, field[0]) for field in structure._fields_}
