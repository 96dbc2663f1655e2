"""The one door to bcc. Runs under the system's Python, which has bcc and may not have uvmctl.

Reads one JSON request from argv, and runs until stdin closes. Writes pickles to stdout: bytes of
whole event records, or (totals by pid, events lost). The first of the latter means "attached".
"""

import ctypes
import json
import os
import pickle
import sys
import threading
from typing import Any

NO_BCC = 3

_EVENTS_PER_MESSAGE = 4096


def main(request: dict[str, Any]) -> None:
    # bcc and LLVM print to stdout at will.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        from bcc import BPF
    except ImportError:
        sys.exit(NO_BCC)

    bpf = BPF(text=request["program"], cflags=request["flags"])
    totals = bpf["totals"]
    totals[totals.Key(0)] = totals.Leaf()
    records: list[bytes] = []

    def send(message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    def send_records() -> None:
        if records:
            send(b"".join(records))
            records.clear()

    def on_record(_context: object, data: int, size: int) -> None:
        records.append(ctypes.string_at(data, size))
        if len(records) == _EVENTS_PER_MESSAGE:
            send_records()

    def report() -> None:
        bpf.ring_buffer_consume()
        send_records()
        names = [field[0] for field in totals.Leaf._fields_]
        by_pid = {pid.value: {n: getattr(sums, n) for n in names} for pid, sums in totals.items()}
        send((by_pid, bpf["lost"][0].value))

    # On a thread of its own: under a flood of events, consuming ends only once they stop.
    def detach_when_asked() -> None:
        os.read(0, 1)
        for tracepoint in request["tracepoints"]:
            bpf.detach_raw_tracepoint(tracepoint)

    bpf["events"].open_ring_buffer(on_record)
    for tracepoint in request["tracepoints"]:
        bpf.attach_raw_tracepoint(tp=tracepoint, fn_name="on_event")
    watcher = threading.Thread(target=detach_when_asked, daemon=True)
    watcher.start()
    while watcher.is_alive():
        report()
        watcher.join(request["poll_s"])
    report()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
