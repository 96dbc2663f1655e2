"""The calls that CUDA would make on /dev/nvidia-uvm. For use in the guest."""

import ctypes
import fcntl
import json
import mmap
import os
import re
from functools import cache
from pathlib import Path

from uvmctl.errors import UvmctlError
from uvmctl.lab import GUEST_FILES

BLOCK = 2 << 20
CPU_UUID = bytes.fromhex("a65e0f4ed7d47ba25047412c142a7773")

_NOTHING_TO_DO = 0x10006
_MAP_FIXED_NOREPLACE = 0x100000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_long
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@cache
def _layouts() -> dict[str, dict[str, list[int]]]:
    layouts: dict[str, dict[str, list[int]]] = json.loads(
        (GUEST_FILES / "layouts.json").read_text()
    )
    return layouts


def call(descriptor: int, command: str, **fields: int | bytes) -> dict[str, int]:
    """Returns every field of the reply as an unsigned number."""
    layout = dict(_layouts()[f"UVM_{command}"])
    number, size = layout.pop(".")
    buffer = bytearray(size)
    for name, value in fields.items():
        offset, width = layout[name]
        if isinstance(value, int):
            value = value.to_bytes(width, "little", signed=value < 0)
        buffer[offset : offset + width] = value
    fcntl.ioctl(descriptor, number, buffer)
    reply = {
        name: int.from_bytes(buffer[at : at + n], "little") for name, (at, n) in layout.items()
    }
    if reply["rmStatus"] not in (0, _NOTHING_TO_DO):
        raise UvmctlError(f"The driver answered UVM_{command} with status {reply['rmStatus']:#x}.")
    return reply


def fetched_faults() -> int | None:
    """NVIDIA's own count, for the whole GPU since it was registered. None if it keeps none."""
    for stats in Path("/proc/driver/nvidia-uvm/gpus").glob("*/fault_stats"):
        if match := re.search(r"^replayable_faults\s+(\d+)", stats.read_text(), re.MULTILINE):
            return int(match[1])
    return None


class AddressSpace:
    """One process's managed memory on one GPU."""

    # Fixed addresses keep traces comparable from run to run.
    _next_address = 0x2000_0000_0000

    def __init__(self, gpu_uuid: bytes, client: int) -> None:
        self.gpu_uuid = gpu_uuid
        self._mappings: dict[int, int] = {}
        self._descriptor = os.open("/dev/nvidia-uvm", os.O_RDWR)
        self._mm_descriptor = os.open("/dev/nvidia-uvm", os.O_RDWR)
        self.call("INITIALIZE")
        call(self._mm_descriptor, "MM_INITIALIZE", uvmFd=self._descriptor)
        self.call("REGISTER_GPU", gpu_uuid=gpu_uuid, rmCtrlFd=-1, hClient=client)
        self.call("REGISTER_GPU_VASPACE", gpuUuid=gpu_uuid, rmCtrlFd=-1, hClient=client)
        self.call("REGISTER_CHANNEL", gpuUuid=gpu_uuid, rmCtrlFd=-1, hClient=client)

    def call(self, command: str, **fields: int | bytes) -> dict[str, int]:
        return call(self._descriptor, command, **fields)

    def allocate(self, size: int) -> int:
        """Like cudaMallocManaged. The driver wants the file offset to equal the address."""
        address = AddressSpace._next_address
        AddressSpace._next_address += -(-size // BLOCK) * BLOCK
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
        if _libc.mmap(address, size, protection, flags, self._descriptor, address) != address:
            raise UvmctlError(f"Cannot map managed memory: {os.strerror(ctypes.get_errno())}.")
        self._mappings[address] = size
        return address

    def free(self, address: int) -> None:
        _libc.munmap(address, self._mappings.pop(address))

    def migrate(self, address: int, size: int, destination: bytes) -> None:
        """Like cudaMemPrefetchAsync, but waits."""
        node = {"cpuNumaNode": -1 if destination != CPU_UUID else 0}
        self.call("MIGRATE", base=address, length=size, destinationUuid=destination, **node)

    def close(self) -> None:
        for address in list(self._mappings):
            self.free(address)
        os.close(self._mm_descriptor)
        os.close(self._descriptor)
