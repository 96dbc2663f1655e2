"""The driver knows a cgroup by its id, which is its folder's inode number and is never reused."""

import contextlib
import os
from pathlib import Path

from uvmctl.control.client import Driver
from uvmctl.errors import UvmctlError

_MOUNTS = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
_ROOT_ID = 1


def _root() -> Path:
    for mount in _MOUNTS:
        if (mount / "cgroup.controllers").exists():
            return mount
    raise UvmctlError("This machine has no cgroup2 hierarchy. Use --pid, or the daemon.")


def id_of(path: str) -> int:
    """Takes its folder, or its name as /proc/PID/cgroup gives it."""
    root = _root()
    folder = (Path(path) if Path(path).is_relative_to(root) else root / path.lstrip("/")).resolve()
    if not (path and folder.is_relative_to(root) and (folder / "cgroup.procs").exists()):
        raise UvmctlError(f"There is no cgroup {path!r}. See /proc/PID/cgroup for a job's.")
    return folder.stat().st_ino


def paths_of(ids: set[int]) -> dict[int, str]:
    """Of those that still exist."""
    paths = {}
    for folder, _, _ in os.walk(_root()) if ids else ():
        with contextlib.suppress(FileNotFoundError):
            if (found := Path(folder).stat().st_ino) in ids:
                paths[found] = str("/" / Path(folder).relative_to(_root()))
    return paths


def forget_removed(driver: Driver) -> None:
    """Only where the whole hierarchy can be seen, which it cannot in a container."""
    rules = [rule for rule in driver.status().overrides if rule.cgroup]
    if rules and _root().stat().st_ino == _ROOT_ID:
        living = paths_of({rule.cgroup or 0 for rule in rules})
        for rule in rules:
            if rule.cgroup not in living:
                driver.set_rule(rule, remove=True)
