"""Applies the series to a copy of a driver tree, and checks where each hook landed."""

import re
import shutil
import tempfile
import tomllib
from pathlib import Path

from uvmctl import cache, tools
from uvmctl.errors import UvmctlError
from uvmctl.resources import DRIVER_PATCHES, KMOD_BUILD

OUR_FOLDER = "nvidia-uvm/uvmctl"

# NVIDIA's style: a function's braces stand alone in the first column.
_FUNCTION = re.compile(r"^\w[^\n;(]*?(\w+)\([^;{}]*\)\n+\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


def digest() -> str:
    """Changes whenever anything that we add to the driver does."""
    files = [*cache.files_under(DRIVER_PATCHES), KMOD_BUILD / "uvmctl.Kbuild"]
    return cache.digest_files(DRIVER_PATCHES.parent, files)


def _apply_patch(tree: Path, patch: Path) -> None:
    options = [
        "--strip=1",
        "--fuzz=0",
        "--ignore-whitespace",
        "--batch",
        "--forward",
        "--no-backup-if-mismatch",
    ]
    result = tools.attempt("patch", *options, "--input", patch, cwd=tree)
    if result.returncode == 0:
        return
    rejected = "".join(file.read_text(errors="replace") for file in tree.rglob("*.rej"))
    hooks = re.findall(r"^\+(?!\+\+)\s*(.+)", rejected, re.MULTILINE)
    raise UvmctlError(
        f"{patch.name} does not fit this driver: no place for {hooks[0] if hooks else 'a hook'}\n"
        "Use an unmodified tree of a release from 535 to 595."
    )


def check_hooks(tree: Path) -> None:
    """Two lines of context can match in the wrong function, and patch would not notice."""
    for name, hooks in tomllib.loads((DRIVER_PATCHES / "hooks.toml").read_text()).items():
        functions = _FUNCTION.findall((tree / "nvidia-uvm" / name).read_text(errors="replace"))
        for hook, expected in hooks.items():
            found = [function for function, body in functions if f"{hook}(" in body]
            if len(found) != 1 or found[0] not in expected:
                raise UvmctlError(
                    f"{hook} landed in {', '.join(found) or 'no function'} of {name}, "
                    f"not in {expected[0]}.\nThis driver's source is not supported."
                )


def _series() -> list[Path]:
    return [DRIVER_PATCHES / name for name in (DRIVER_PATCHES / "series").read_text().split()]


def _insert_hooks(tree: Path) -> None:
    for patch in _series():
        _apply_patch(tree, patch)
    check_hooks(tree)


def check_fit(tree: Path) -> None:
    """Tries the series on a copy of only the files that it changes."""
    series = "".join(patch.read_text() for patch in _series())
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "nvidia-uvm").mkdir()
        for name in re.findall(r"^\+\+\+ b/(.+)", series, re.MULTILINE):
            Path(scratch, name).write_bytes(
                (tree / name).read_bytes() if (tree / name).exists() else b""
            )
        _insert_hooks(Path(scratch))


def apply(tree: Path, build_id: str) -> None:
    _insert_hooks(tree)
    ours = tree / OUR_FOLDER
    shutil.copytree(DRIVER_PATCHES / "src", ours, copy_function=shutil.copyfile)
    shutil.copyfile(KMOD_BUILD / "uvmctl.Kbuild", ours / "uvmctl.Kbuild")
    (ours / "build_id.h").write_text(f'#define UVMCTL_BUILD_ID "{build_id}"\n')
