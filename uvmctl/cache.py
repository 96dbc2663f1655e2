"""Downloads and builds, kept by content. Any of it can be deleted at any time."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uvmctl.errors import UvmctlError


def root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("UVMCTL_CACHE") or Path(base, "uvmctl")).absolute()
    if not re.fullmatch(r"[\w./+@-]+", str(path)):
        raise UvmctlError(
            f"The kernel's makefiles cannot build in {str(path)!r}. "
            "Set UVMCTL_CACHE to a path without spaces or punctuation."
        )
    return path


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def digest(*parts: str | bytes) -> str:
    hashes = (hashlib.sha256(p.encode() if isinstance(p, str) else p).digest() for p in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def digest_files(base: Path, files: Iterable[Path]) -> str:
    return digest(*(digest(str(file.relative_to(base)), file.read_bytes()) for file in files))


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """Yields a folder of the cache, which no other process uses meanwhile."""
    folder = root() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(folder.name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder.mkdir(exist_ok=True)
        yield folder


def entry(name: str, fill: Callable[[Path], object]) -> Path:
    """Returns a finished folder. One that was interrupted is filled again from nothing."""
    marker = root() / name / ".complete"
    if not marker.exists():
        with locked(name) as folder:
            if not marker.exists():
                shutil.rmtree(folder)
                folder.mkdir()
                fill(folder)
                marker.touch()
    return marker.parent


def recall(key: str) -> Any:
    """What `remember` stored, or None."""
    try:
        return json.loads((root() / "results" / f"{key}.json").read_text())
    except (FileNotFoundError, ValueError):  # a crash can leave it empty
        return None


def remember(key: str, value: object) -> None:
    (root() / "results").mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=root() / "results", delete=False) as file:
        json.dump(value, file)
    Path(file.name).replace(root() / "results" / f"{key}.json")
