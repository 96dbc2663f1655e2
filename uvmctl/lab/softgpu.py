"""Runs access streams on the software GPU. For use in the guest; mirrors softgpu/abi.h."""

import ctypes
import errno
import fcntl
import os
from ctypes import c_uint8, c_uint32, c_uint64
from typing import Self

import numpy as np

from uvmctl import ioctl
from uvmctl.errors import UvmctlError
from uvmctl.lab import SOFTGPU_DEVICE, uvm
from uvmctl.workloads.stream import HOST, Rows, Stream


class Counters(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in ("faults_raised", "faults_overflowed", "h2d_bytes", "d2h_bytes", "remote_bytes")
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("uuid", c_uint8 * 16),
        ("memory_bytes", c_uint64),
        ("client", c_uint64),
        ("client_faults_raised", c_uint64),
        ("counters", Counters),
    )


class BufferArgs(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("bytes", c_uint64))


class RunArgs(ctypes.Structure):
    _fields_ = (("rows", c_uint64), ("row_count", c_uint32), ("on_host", c_uint32))


INFO = ioctl.number(ioctl.READ, ord("S"), 0, Info)
ADD_BUFFER = ioctl.number(ioctl.WRITE, ord("S"), 1, BufferArgs)
RUN = ioctl.number(ioctl.WRITE, ord("S"), 2, RunArgs)

_FAILURES = {
    errno.EILSEQ: "Managed memory held a wrong byte; the kernel log says where.",
    errno.EFAULT: "The driver cancelled an access: it was out of range, or memory ran out.",
    errno.EINVAL: "The software GPU refused a row of the stream as out of range.",
    errno.ENOMEM: "The guest is out of memory. Use a smaller job, or a larger --gpu-memory.",
}


class SoftGpu:
    """One process's use of the GPU. Every byte that it touches is checked."""

    def __init__(self) -> None:
        self._descriptor = os.open(SOFTGPU_DEVICE, os.O_RDWR)
        self.space = uvm.AddressSpace(bytes(self.info().uuid), self.info().client)
        self.addresses: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.space.close()
        os.close(self._descriptor)

    def _ioctl(self, number: int, argument: ctypes.Structure) -> None:
        try:
            fcntl.ioctl(self._descriptor, number, argument)
        except OSError as error:
            if error.errno in _FAILURES:
                raise UvmctlError(_FAILURES[error.errno]) from None
            raise

    def info(self) -> Info:
        info = Info()
        self._ioctl(INFO, info)
        return info

    def counters(self) -> dict[str, int]:
        return ioctl.counts(self.info().counters)

    def allocate(self, buffers: dict[str, int]) -> None:
        """The host writes every byte of each."""
        for name, size in buffers.items():
            self.addresses[name], self._sizes[name] = self.space.allocate(size), size
            self._ioctl(ADD_BUFFER, BufferArgs(self.addresses[name], size))

    def _run_rows(self, rows: Rows, on_host: bool) -> None:
        self._ioctl(RUN, RunArgs(rows.ctypes.data, len(rows), on_host))

    def run(self, stream: Stream) -> None:
        """The stream's buffers must have been allocated."""
        allocated = list(self.addresses)
        indices = np.array([allocated.index(name) for name in stream.buffers])
        for rows, on_host in stream.launches():
            rows["buffer"] = indices[rows["buffer"]]
            self._run_rows(rows, on_host)

    def verify(self) -> None:
        """The host reads every byte back."""
        stream = Stream()
        for name, size in self._sizes.items():
            stream.add(kernel=0, cta=HOST, buffer=name, offset=0, size=size)
        self.run(stream)
