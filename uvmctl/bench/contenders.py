"""What a benchmark compares: policies on the patched module, and baselines on NVIDIA's own."""

import re
from dataclasses import dataclass, field
from typing import Literal

from uvmctl.errors import UvmctlError
from uvmctl.resources import DRIVER_PATCHES
from uvmctl.text import parse_assignments


@dataclass(frozen=True)
class Setup:
    """One way to run a job."""

    name: str
    policy: str | None = None  # None is the unpatched module
    values: dict[str, str] = field(default_factory=dict)
    module_parameters: dict[str, str] = field(default_factory=dict)
    mode: Literal["managed", "prefetch", "zerocopy"] = "managed"  # what the application adds


BASELINES = {
    setup.name: setup
    for setup in (
        Setup("unpatched"),
        Setup("unpatched-eager", module_parameters={"uvm_perf_prefetch_threshold": "1"}),
        Setup("unpatched-prefetch", mode="prefetch"),
        Setup("unpatched-zerocopy", mode="zerocopy"),
    )
}

_RELEASED_ARIADNE = {
    "sharing_threshold": "0",
    "ignore_duplicates": "1",
    "expect_mean_sharing": "150",
    "expect_while_active": "110",
    "sharing_weight_us": "62500",
    "remote_us_per_block": "50",
    "remote_repeat_factor": "5",
    "remote_only_excess": "1",
}
_ARIADNES = {
    setup.name: setup
    for setup in (
        Setup("ariadne-paper", "ariadne"),
        Setup("ariadne-released", "ariadne", _RELEASED_ARIADNE),
    )
}


def policies() -> list[str]:
    """From the source, since no module is loaded yet."""
    registry = (DRIVER_PATCHES / "src/policies/registry.c").read_text()
    return ["stock", *re.findall(r"&uvmctl_policy_(\w+)", registry)]


def everyone() -> list[str]:
    """`stock` is left out: it is `unpatched` over again."""
    return [*BASELINES, *policies()[1:]]


def setups(contender: str) -> list[Setup]:
    """For NAME or NAME:KEY=VALUE,... The contender's result is the fastest of these."""
    name, _, settings = contender.partition(":")
    if not settings and name in BASELINES:
        return [BASELINES[name]]
    if contender == "ariadne":
        return list(_ARIADNES.values())
    if name not in (*policies(), *_ARIADNES):
        known = ", ".join([*policies(), *_ARIADNES, *BASELINES])
        cause = f"{name} has no settings" if name in BASELINES else f"There is no policy {name!r}"
        raise UvmctlError(f"{cause}. Choose from: {known}")
    base = _ARIADNES.get(name, Setup(name, name))
    values = parse_assignments(settings.split(",")) if settings else {}
    return [Setup(contender, base.policy, base.values | values)]
