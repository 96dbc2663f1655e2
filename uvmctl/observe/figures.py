"""What a monitor reports. None always stands for unknown."""

from dataclasses import dataclass
from enum import StrEnum

STALL_WINDOWS_S = (10, 60, 300)


class Verdict(StrEnum):
    NO_MANAGED_MEMORY = "no managed memory"
    FITS = "fits"
    STREAMING = "streaming"
    THRASHING = "thrashing"
    REMOTE = "bound by remote access"


@dataclass(frozen=True)
class Rates:
    """Per second, since the previous sample."""

    faults: float | None = None
    cpu_faults: float | None = None
    h2d_bytes: float | None = None
    d2h_bytes: float | None = None


@dataclass(frozen=True)
class ProcessFigures:
    """One process on one GPU. Its allocated and host bytes are the whole process's."""

    pid: int
    name: str
    gpu: str | None  # a UUID
    policy: str | None
    allocated_bytes: int
    host_bytes: int | None
    gpu_bytes: int | None
    remote_bytes: int | None
    totals: dict[str, int]  # those counters that are known
    rates: Rates
    stalled: dict[int, float | None]  # the share of time, by the window's length in seconds
    refetched: float | None  # the share of lately evicted data that came back
    verdict: Verdict | None
    advice: str


@dataclass(frozen=True)
class GpuFigures:
    uuid: str
    name: str
    memory_bytes: int | None
    used_bytes: int | None
    power_w: float | None
    link_bytes_per_s: float | None  # both ways
    managed_bytes: int | None  # of the processes listed, like the next
    rates: Rates


@dataclass(frozen=True)
class Snapshot:
    clock: str  # "measured", or in the lab "modelled"
    patched: bool | None
    gpus: list[GpuFigures]
    processes: list[ProcessFigures]
    notes: list[str]  # why something is unknown
