"""The one door to bcc. Runs under the system's Python, which has bcc and may not have uvmctl.

Its stdin is a socket. It takes a request, attaches, and sends the ring's descriptor. Then it
answers each message with the kernel's sums, until the socket closes.
"""

import contextlib
import socket
import sys
from multiprocessing.connection import Connection

NO_BCC = 3

_PROBED = "uvm_perf_event_notify"


def main() -> None:
    try:
        from bcc import BPF
    except ImportError:
        sys.exit(NO_BCC)

    tracer = Connection(0)
    request = tracer.recv()
    bpf = BPF(text=request["program"], cflags=request["flags"])
    totals = bpf["totals"]
    totals[totals.Key(0)] = totals.Leaf()
    names = [field[0] for field in totals.Leaf._fields_]
    for tracepoint in request["tracepoints"]:
        bpf.attach_raw_tracepoint(tp=tracepoint, fn_name="on_event")
    for program in request["kprobes"]:
        bpf.attach_kprobe(event=_PROBED, fn_name=program)
    with socket.fromfd(0, socket.AF_UNIX, socket.SOCK_STREAM) as channel:
        socket.send_fds(channel, [b"."], [bpf["events"].map_fd])

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            detach, forgotten = tracer.recv()
            for tracepoint in request["tracepoints"] if detach else ():
                bpf.detach_raw_tracepoint(tracepoint)
            if detach and request["kprobes"]:
                bpf.detach_kprobe(_PROBED)
            for pid in forgotten:
                del totals[totals.Key(pid)]
            by_pid = {
                pid.value: {n: getattr(sums, n) for n in names} for pid, sums in totals.items()
            }
            stalls = [count.value for count in bpf["stalls"].values()]
            tracer.send((by_pid, bpf["lost"][0].value, stalls))


if __name__ == "__main__":
    main()
