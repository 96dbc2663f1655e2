"""What managed memory is doing now: the figures behind `top` and `metrics`."""

from uvmctl.observe.figures import GpuFigures, ProcessFigures, Rates, Snapshot, Verdict
from uvmctl.observe.monitor import Monitor

__all__ = ["GpuFigures", "Monitor", "ProcessFigures", "Rates", "Snapshot", "Verdict"]
