"""One HTML page, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from uvmctl.report import sections
from uvmctl.report.timeline import BINS, HEAT_COLUMNS, HEAT_ROWS, Timeline
from uvmctl.text import format_bytes

_SHADES = ("#fde7b0", "#fcc66d", "#f99b45", "#ec6a32", "#cf3c2d", "#9b1b30", "#5e0b2b")
_LEAST_SHARE = 0.02  # of the faults, for an allocation to get a heat map
_CHARTS = {"faults": "Faults", "h2d_bytes": "To the GPU", "d2h_bytes": "To the host"}


def _heat_paths(counts: NDArray[Any], most: int) -> list[tuple[str, str]]:
    """An SVG path for each shade, on a log scale. Low addresses are at the top."""
    levels = np.ceil(np.log1p(counts) / np.log1p(max(most, 1)) * len(_SHADES) - 1e-9)
    return [
        (shade, "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(levels == level)))
        for level, shade in enumerate(_SHADES, 1)
    ]


def _chart(name: str, timeline: Timeline) -> dict[str, str]:
    sums = timeline.series[name].sum(axis=0).reshape(HEAT_COLUMNS, -1).sum(axis=1)
    peak = sums.max() / (timeline.bin_ns * BINS / HEAT_COLUMNS / 1e9)
    heights = sums / max(sums.max(), 1) * HEAT_ROWS
    return {
        "title": _CHARTS[name],
        "peak": f"{peak:,.0f}" if name == "faults" else format_bytes(peak),
        "path": "".join(f"M{x} {HEAT_ROWS}h1v-{h:.2f}h-1z" for x, h in enumerate(heights) if h),
    }


def render(title: str, summary: dict[str, Any], timeline: Timeline) -> str:
    most = int(timeline.heat.max(initial=0))
    maps = [
        {
            "who": sections.who(allocation["pid"], allocation["comm"]),
            "where": sections.where(allocation),
            "paths": _heat_paths(counts, most),
        }
        for allocation, counts in zip(summary["allocations"], timeline.heat, strict=True)
        if counts.sum() > _LEAST_SHARE * timeline.heat.sum()
    ]
    template: jinja2.Template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text(), autoescape=True, trim_blocks=True
    )
    return template.render(
        title=title,
        headline=sections.headline(summary),
        sections=sections.tables(summary),
        maps=maps,
        charts=[_chart(name, timeline) for name in _CHARTS] if summary["events"] else [],
        view_box=f"0 0 {HEAT_COLUMNS} {HEAT_ROWS}",
        ticks=[
            f"{timeline.bin_ns * BINS * i / 4e9:,.{0 if timeline.bin_ns * BINS > 1e11 else 2}f} s"
            for i in range(5)
        ],
        shades=_SHADES,
        most=f"{most:,}",
    )
