"""A snapshot as rows of plain text, for the screen and for pipes alike."""

from collections.abc import Callable

from uvmctl.errors import printable
from uvmctl.observe.figures import STALL_WINDOWS_S, ProcessFigures, Rates, Snapshot
from uvmctl.text import format_bytes

UNKNOWN = "?"

_RATES = ["FAULTS/S", "IN/S", "OUT/S"]
GPU_HEADER = ["GPU", "NAME", "MEMORY", "USED", "MANAGED", "POWER", "LINK/S", *_RATES]
PROCESS_HEADER = [
    *("PID", "COMMAND", "VERDICT", "POLICY", "GPU", "MANAGED", "ON GPU", "ON HOST", "REMOTE"),
    *_RATES,
    *("STALL " + "/".join(map(str, STALL_WINDOWS_S)), "REFETCH"),
]


def _known(value: float | None, form: Callable[[float], str] = format_bytes) -> str:
    return UNKNOWN if value is None else form(value)


def _rates(rates: Rates) -> list[str]:
    return [
        _known(rates.faults, "{:,.0f}".format),
        _known(rates.h2d_bytes),
        _known(rates.d2h_bytes),
    ]


def gpu_rows(snapshot: Snapshot) -> list[list[str]]:
    return [
        [
            *(str(index), printable(gpu.name)),
            *map(_known, (gpu.memory_bytes, gpu.used_bytes, gpu.managed_bytes)),
            *(_known(gpu.power_w, "{:.0f} W".format), _known(gpu.link_bytes_per_s)),
            *_rates(gpu.rates),
        ]
        for index, gpu in enumerate(snapshot.gpus)
    ]


def in_order(snapshot: Snapshot) -> list[ProcessFigures]:
    return sorted(snapshot.processes, key=lambda p: (-p.allocated_bytes, p.pid, p.gpu or ""))


def process_rows(snapshot: Snapshot) -> list[list[str]]:
    indices = {gpu.uuid: str(index) for index, gpu in enumerate(snapshot.gpus)}
    none = "-" if snapshot.patched else UNKNOWN
    rows = []
    for process in in_order(snapshot):
        sizes = process.allocated_bytes, process.gpu_bytes, process.host_bytes, process.remote_bytes
        stalls = "/".join(
            _known(share, lambda s: f"{100 * s:.0f}") for share in process.stalled.values()
        )
        rows.append(
            [
                *(str(process.pid), printable(process.name), process.verdict or UNKNOWN),
                process.policy or none,
                indices.get(process.gpu, process.gpu[:12]) if process.gpu else none,
                *map(_known, sizes),
                *_rates(process.rates),
                UNKNOWN if UNKNOWN in stalls else f"{stalls}%",
                # With nothing evicted there is no share, which is not the same as an unknown one.
                _known(process.refetched, "{:.0%}".format)
                if process.refetched is not None or not process.totals
                else "-",
            ]
        )
    return rows


def advice(process: ProcessFigures) -> str:
    return f"{process.pid} ({printable(process.name)}): {process.advice}"


def notes(snapshot: Snapshot) -> list[str]:
    lines = list(map(printable, snapshot.notes))
    if snapshot.clock == "modelled":
        lines.append("Rates and stall times are on the lab's modelled clock.")
    if snapshot.patched is not None and not snapshot.processes:
        lines.append("No process is using the driver.")
    return lines
