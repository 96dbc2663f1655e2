"""Turns the runs of a benchmark into its results, and those into a table."""

import statistics
from collections.abc import Callable
from typing import Any

from uvmctl.bench.contenders import Setup
from uvmctl.errors import UvmctlError

Result = dict[str, Any]


def fastest(
    workload: str, oversub: int, contender: str, setups: list[Setup], run: Callable[[Setup], Result]
) -> Result:
    runs = {setup.name: run(setup) for setup in setups}
    for name, each in runs.items():
        if each["time_s"] < (each["floor_s"] or 0):
            raise UvmctlError(
                f"{workload} at {oversub}% under {name} beat its floor, so the model has a bug. "
                "Please report it."
            )
    best = min(runs, key=lambda name: runs[name]["time_s"])
    identity = {"workload": workload, "policy": contender, "oversub_asked": oversub}
    return identity | runs[best] | identity | {"variant": best}


def _milliseconds(results: list[Result], key: str) -> str:
    """Their geometric mean."""
    if not all(result[key] for result in results):
        return "-"
    bound = ">" if key == "time_s" and any(result["truncated"] for result in results) else ""
    return f"{bound}{statistics.geometric_mean(result[key] for result in results) * 1e3:,.1f}"


def table(results: list[Result]) -> list[list[str]]:
    """A row for each workload and oversubscription, and then their means."""
    contenders = list(dict.fromkeys(result["policy"] for result in results))
    groups: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        groups.setdefault((result["workload"], result["oversub_asked"]), []).append(result)
    if len({result["workload"] for result in results}) > 1:
        for result in results:
            groups.setdefault(("(geometric mean)", result["oversub_asked"]), []).append(result)

    rows = [["workload", "oversub", "floor", *contenders]]
    for (workload, oversub), group in groups.items():
        times = [
            _milliseconds([r for r in group if r["policy"] == c], "time_s") for c in contenders
        ]
        rows.append([workload, f"{oversub}%", _milliseconds(group, "floor_s"), *times])
    return rows


def legend(results: list[Result]) -> str:
    first = results[0]
    if first["clock"] == "measured":
        return "Milliseconds of wall time, measured on a physical GPU."
    text = f"Milliseconds, modelled with the {first['machine']} profile. No physical GPU ran this."
    if any(result["truncated"] for result in results):
        text += "\n> marks a baseline that was stopped at --cap: it takes at least that long."
    return text
