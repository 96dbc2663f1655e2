"""What NVML knows of the GPUs. It does not hold nvidia-uvm."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from uvmctl.errors import UvmctlError


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory_bytes: int | None


@contextmanager
def session(question: str = "see the GPUs") -> Iterator[Any]:
    """Yields the pynvml module."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            yield pynvml
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise UvmctlError(
            f"NVML cannot {question}: {error}.\nCheck that `nvidia-smi` works."
        ) from None


def ask(library: Any, function: str, *arguments: object) -> Any:
    """None for a figure that this GPU or this user does not get."""
    try:
        return getattr(library, f"nvmlDeviceGet{function}")(*arguments)
    except library.NVMLError:
        return None


def handles(library: Any) -> list[Any]:
    return [library.nvmlDeviceGetHandleByIndex(i) for i in range(library.nvmlDeviceGetCount())]


def describe(library: Any, handle: Any) -> Gpu:
    memory = ask(library, "MemoryInfo", handle)
    name = library.nvmlDeviceGetName(handle)
    return Gpu(library.nvmlDeviceGetUUID(handle), name, memory and memory.total)
