"""Finds the folders that stand beside the package in a checkout, and inside it in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent

DRIVER_PATCHES = _ROOT / "driver_patches"
KMOD_BUILD = _ROOT / "kmod_build"
SOFTGPU = _ROOT / "softgpu"
WORKLOADS = _ROOT / "workloads"
