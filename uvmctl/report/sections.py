"""A summary in words and rows, for the terminal and the page alike."""

from dataclasses import dataclass, field
from typing import Any

from uvmctl.errors import printable
from uvmctl.text import format_bytes, stall_range

_MOST_ROWS = 20
_MOVED = {
    **{"faults": "Faults", "h2d_bytes": "To GPU", "d2h_bytes": "To host"},
    **{"evicted_bytes": "Evicted", "refetched_bytes": "Fetched again"},
}
_DIRECTIONS = {"h2d": "to GPU", "d2h": "to host", "d2d": "between GPUs", "h2h": "within host"}


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    words: int  # the columns before the numbers
    weights: list[int] = field(default_factory=list)  # for a bar beside each row


def who(pid: int, name: str | None) -> str:
    return f"{printable(name)} ({pid})" if name else f"pid {pid}" if pid else "unknown"


def where(allocation: dict[str, Any]) -> str:
    return f"{format_bytes(allocation['allocation_bytes'])} at {allocation['allocation']:#x}"


def _moved(row: dict[str, Any]) -> list[str]:
    return [f"{row[name]:,}" if name == "faults" else format_bytes(row[name]) for name in _MOVED]


def headline(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{summary['events']:,} events in {summary['duration_s']:,.1f} s; {summary['lost']:,} lost."
    ]
    if summary["lost"]:
        lines.append("The sums below lack the lost events.")
    if not summary["complete"]:
        lines.append(
            "The recording was cut short, by a kill or a full disk, or is still running. "
            "It may lack its last second."
        )
    if summary["missing_segments"]:
        lines.append(f"{summary['missing_segments']:,} of its earlier files are missing.")
    if not summary["patched"]:
        lines.append("It is of NVIDIA's own module. Stall times need the patch.")
    if summary["clock"] == "modelled":
        lines.append("It is from the lab: stalls are modelled, and other times are the emulator's.")
    return lines


def tables(summary: dict[str, Any]) -> list[Section]:
    processes, evictions = summary["processes"][:_MOST_ROWS], summary["evictions"][:_MOST_ROWS]
    migrations, stalls, sharing = summary["migrations"], summary["stalls"] or [], summary["sharing"]
    more = f", {len(processes)} of {len(summary['processes']):,}"
    sections = [
        Section(
            f"Processes{more if processes != summary['processes'] else ''}",
            ["Process", "Verdict", *_MOVED.values()],
            [[who(p["pid"], p["comm"]), p["verdict"], *_moved(p)] for p in processes],
            words=2,
        ),
        Section(
            "Worst allocations",
            ["Process", "Allocation", *_MOVED.values()],
            [[who(a["pid"], a["comm"]), where(a), *_moved(a)] for a in summary["allocations"]],
            words=2,
        ),
        Section(
            "Migrations by cause",
            ["Cause", "Direction", "Copies", "Bytes"],
            [
                [
                    m["cause"],
                    _DIRECTIONS[m["direction"]],
                    f"{m['events']:,}",
                    format_bytes(m["bytes"]),
                ]
                for m in migrations
            ],
            words=2,
            weights=[m["bytes"] for m in migrations],
        ),
        Section(
            "Who evicted whom",
            ["Evictor", "Victim", "Bytes"],
            [
                [
                    who(e["evictor"], e["evictor_comm"]),
                    who(e["pid"], e["comm"]),
                    format_bytes(e["bytes"]),
                ]
                for e in evictions
            ],
            words=2,
            weights=[e["bytes"] for e in evictions],
        ),
        Section(
            f"Stalls, {summary['clock']}",
            ["Stall", "Batches"],
            [[stall_range(s["under_us"]), f"{s['batches']:,}"] for s in stalls],
            words=1,
            weights=[s["batches"] for s in stalls],
        ),
        Section(
            "Sharing degree",
            ["uTLBs in 16 faults on a block", "Share"],
            [[str(degree), f"{n / sum(sharing.values()):.1%}"] for degree, n in sharing.items()],
            words=1,
            weights=list(sharing.values()),
        ),
    ]
    return [section for section in sections if section.rows]
