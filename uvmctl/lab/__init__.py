"""A QEMU guest in which the real driver runs on a software GPU."""

from pathlib import Path

GUEST_FILES = Path("/run/lab")
SOFTGPU_DEVICE = Path("/dev/softgpu")


def in_guest() -> bool:
    return SOFTGPU_DEVICE.exists()


def clock() -> str:
    """What the GPU's times are, here."""
    return "modelled" if in_guest() else "measured"
