"""Finds the distribution's bcc, which no virtual environment can see."""

from pathlib import Path

from uvmctl import tools
from uvmctl.errors import UvmctlError

SYSTEM_PYTHON = "/usr/bin/python3"


def missing() -> UvmctlError:
    return UvmctlError(
        "bcc is not installed, and tracing needs it.\n"
        "Install python3-bpfcc; on RHEL, python3-bcc; on Arch, python-bcc. PyPI's bcc is not it."
    )


def version() -> str:
    program = "from bcc import BPF, __version__; print(__version__)"
    if Path(SYSTEM_PYTHON).exists() and (
        found := tools.attempt(SYSTEM_PYTHON, "-I", "-c", program).stdout.strip()
    ):
        return found
    raise missing()
