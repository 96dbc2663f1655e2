"""Reads a BPF ring buffer an array at a time. bcc's reader makes a Python call for each record."""

import mmap
from collections.abc import Iterator

import numpy as np

from uvmctl.trace.events import RECORD, Records

# A slot's length has its top bit set until the kernel has finished writing it.
SLOT = np.dtype([("length", "u4"), ("page", "u4"), ("record", f"V{RECORD.itemsize}")])

_CHUNK = 32768  # records, so that a chunk stays in the processor's cache


class Ring:
    """The kernel maps the data twice in a row, so a record that wraps reads as one."""

    def __init__(self, descriptor: int, pages: int) -> None:
        self._size = pages * mmap.PAGESIZE
        self._consumer = np.frombuffer(mmap.mmap(descriptor, mmap.PAGESIZE), np.uint64)
        length = mmap.PAGESIZE + 2 * self._size
        self._view = mmap.mmap(descriptor, length, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        self._producer = np.frombuffer(self._view, np.uint64, 1)

    def drain(self) -> Iterator[Records]:
        """Yields what is there now. x86 keeps these loads, and the store after them, in order."""
        position, end = int(self._consumer[0]), int(self._producer[0])
        while count := min((end - position) // SLOT.itemsize, _CHUNK):
            slots = np.frombuffer(self._view, SLOT, count, mmap.PAGESIZE + position % self._size)
            if len(busy := np.flatnonzero(slots["length"] != RECORD.itemsize)):
                slots = slots[: busy[0]]
                end = position + slots.nbytes
            records = slots["record"].copy().view(RECORD)
            self._consumer[0] = position = position + slots.nbytes
            if len(records):
                yield records
