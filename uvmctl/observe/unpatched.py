"""Usage on NVIDIA's own module: sizes from /proc, and counts from a kprobe."""

import contextlib
import re
from pathlib import Path

from uvmctl.control.client import Usage
from uvmctl.errors import UvmctlError
from uvmctl.install import holders
from uvmctl.observe.hardware import GpuReading
from uvmctl.trace.tracer import COUNTS, NEED_THE_PATCH, Tracer

NOTE = (
    "This is NVIDIA's own nvidia-uvm. Where memory lies, stall times and policies need the patch: "
    "`uvmctl driver install`."
)

_MAPPING = re.compile(rb"^(\w+)-(\w+) .* /dev/nvidia-uvm(?: \(deleted\))?$", re.MULTILINE)
_KNOWN = [name for name in COUNTS if name not in NEED_THE_PATCH]


def _mapped_bytes(process: Path) -> int:
    spans = _MAPPING.findall((process / "maps").read_bytes())
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


class Unpatched:
    """A kprobe does not keep the module from being unloaded."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.notes = [NOTE]
        self._tracer = None
        try:
            self._tracer = stack.enter_context(Tracer())
        except UvmctlError as error:
            self.notes.append(f"Faults and migrations are unknown. {' '.join(str(error).split())}")

    def usage(self, gpus: list[GpuReading]) -> list[Usage]:
        traced = {}
        if self._tracer:
            known = self._tracer.totals.processes
            ended = [pid for pid in known if pid and not Path(f"/proc/{pid}").exists()]
            traced = self._tracer.read_totals(forget=ended).processes
        rows = []
        for process in holders.using_device():
            with contextlib.suppress(OSError):  # it has ended
                pid, name = int(process.name), holders.name(process)
                using = [gpu.uuid for gpu in gpus if pid in gpu.pids or len(gpus) == 1]
                sums = traced.get(pid, {})
                counters = {key: sums.get(key, 0) for key in _KNOWN if self._tracer}
                gpu = using[0] if len(using) == 1 else None
                sizes = _mapped_bytes(process), None, None, None
                rows.append(Usage(pid, name, gpu, None, *sizes, counters))
        return rows
