"""Policies and their parameters, as the module declares them."""

import re
from dataclasses import dataclass

from uvmctl.control import abi
from uvmctl.errors import UvmctlError


@dataclass(frozen=True)
class Parameter:
    name: str
    unit: str
    minimum: int
    maximum: int
    default: int
    help: str

    def parse(self, text: str) -> int:
        if re.fullmatch(r"[0-9]{1,20}", text) and self.minimum <= int(text) <= self.maximum:
            return int(text)
        raise UvmctlError(
            f"{self.name} cannot be {text!r}. "
            f"Give a whole number from {self.minimum} to {self.maximum} ({self.unit})."
        )


WEIGHT = Parameter("weight", "a share", 1, abi.MAX_WEIGHT, abi.DEFAULT_WEIGHT, "")
PROTECT = Parameter("protect_percent", "percent", 0, abi.MAX_PROTECT, 0, "")


@dataclass(frozen=True)
class Policy:
    name: str
    help: str
    parameters: list[Parameter]

    def values(self, given: dict[str, str]) -> list[int]:
        """One per parameter, with the default for any not given."""
        names = [parameter.name for parameter in self.parameters]
        for name in given:
            if name not in names:
                valid = f"It has: {', '.join(names)}" if names else "It has none."
                raise UvmctlError(f"{self.name} has no parameter {name!r}. {valid}")
        return [p.parse(given[p.name]) if p.name in given else p.default for p in self.parameters]


@dataclass(frozen=True)
class Rule:
    """`pid`, `cgroup` and `gpu` are None in a rule for every process or every GPU."""

    policy: str
    parameters: dict[str, int]
    pid: int | None = None
    gpu: str | None = None
    cgroup: int | None = None  # its id
    weight: int = abi.DEFAULT_WEIGHT
    protect_percent: int = 0
    descendants: bool = False  # of the pid too
    leased: bool = False  # the daemon's
