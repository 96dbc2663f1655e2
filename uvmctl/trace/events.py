"""Event records as arrays, and which fields each kind has."""

import numpy as np
from numpy.typing import NDArray

from uvmctl.control import abi

Records = NDArray[np.void]

KINDS = abi.ENUMS["event"]
RECORD = np.dtype([(n, "S16" if n == "comm" else np.dtype(t)) for n, t, *_ in abi.Event._fields_])

_PLACE = "address allocation allocation_bytes"
FIELDS = {
    kind: names.split()
    for kind, names in {
        "fault": f"pid comm gpu {_PLACE} access utlb batch duplicate",
        "cpu_fault": f"pid comm {_PLACE} access",
        "batch": "gpu batch faults duration_ns",
        "migration": f"pid comm gpu {_PLACE} bytes direction cause refetched_bytes evictor",
        "eviction": f"pid comm gpu {_PLACE} bytes sharing",
        "decision": "pid comm gpu address bytes action sharing duration_ns",
    }.items()
}
WORDS = {name: abi.ENUMS[name] for name in ("access", "direction", "cause", "action")}
NEED_THE_PATCH = ("batch", "eviction", "decision")


def process_name(comm: bytes) -> str:
    return comm.partition(b"\0")[0].decode(errors="replace")
