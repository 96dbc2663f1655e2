"""Replaces the loaded nvidia-uvm with whichever modprobe now chooses. Never forces, never kills."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from uvmctl import tools
from uvmctl.driver import stock
from uvmctl.errors import UvmctlError
from uvmctl.install import holders, nodes


def check_idle() -> None:
    if using := holders.find():
        raise UvmctlError(
            f"nvidia-uvm is in use by {'; '.join(using)}.\n"
            "Stop those and try again, or use --next-boot, which leaves the loaded module alone."
        )


@contextmanager
def _uninterrupted() -> Iterator[None]:
    signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def load() -> None:
    tools.run("modprobe", "nvidia-uvm")
    if number := nodes.major():
        nodes.repair(number)


def reload() -> None:
    with _uninterrupted():
        if stock.uvm_references() is not None:
            try:
                # modprobe would take nvidia.ko along.
                tools.run("rmmod", "nvidia_uvm")
            except UvmctlError:
                check_idle()
                raise
        load()
