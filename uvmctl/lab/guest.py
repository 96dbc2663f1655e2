"""Runs one command in a guest, passes its input and output through, and judges the run."""

import contextlib
import ctypes
import io
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO

from uvmctl.errors import UvmctlError
from uvmctl.lab import GUEST_FILES, kernel_log
from uvmctl.lab.machine import Machine
from uvmctl.text import MIB

TIMED_OUT = 124
LAB_FAILED = 125

_POLL_S = 0.05
_PR_SET_PDEATHSIG = 1


def _assignments(values: dict[str, object], prefix: str = "") -> str:
    return "".join(f"{prefix}{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def _command_script(command: list[str], working_directory: Path) -> str:
    environment: dict[str, object] = {
        name: value for name, value in os.environ.items() if name.isascii() and name.isidentifier()
    }
    environment["PATH"] = f"{GUEST_FILES}/bin:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    environment["TMPDIR"] = "/tmp"
    return (
        f"{_assignments(environment, 'export ')}"
        f"cd {shlex.quote(str(working_directory))} && exec {shlex.join(command)}\n"
    )


def _prepare(folder: Path, machine: Machine, command: list[str], on_terminal: bool) -> None:
    working_directory, prefix = Path.cwd(), Path(sys.prefix).resolve()
    if working_directory == Path("/"):
        raise UvmctlError(
            "The guest can write to the working directory, so it cannot be /. Use cd."
        )

    files = folder / "files"
    (files / "bin").mkdir(parents=True)
    for file in (machine.driver.module, machine.standin.module, machine.standin.layouts):
        shutil.copyfile(file, files / file.name)
    (files / "command.sh").write_bytes(os.fsencode(_command_script(command, working_directory)))
    launcher = files / "bin/uvmctl"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m uvmctl "$@"\n')
    launcher.chmod(0o755)

    options, size = machine.options, shutil.get_terminal_size()
    settings: dict[str, object] = {
        "working_directory": working_directory,
        "python_prefix": prefix if working_directory in prefix.parents else "",
        "kernel_modules": machine.kernel.modules.resolve(),
        "softgpu_parameters": f"memory_mib={options.gpu_memory // MIB} seed={options.seed}",
        "driver_parameters": machine.driver_parameters(),
        "on_terminal": "yes" if on_terminal else "",
        "terminal_size": f"rows {size.lines} cols {size.columns}",
    }
    (folder / "settings.sh").write_bytes(os.fsencode(_assignments(settings)))
    for name in ("stdout", "stderr", "kernel.log"):
        (folder / name).touch()


def _forward_input(stdin: int | None, port: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while stdin is not None and (data := os.read(stdin, 1 << 16)):
            port.sendall(data)
    # Closing would make QEMU drop what the guest has not yet read.
    with contextlib.suppress(OSError):
        port.shutdown(socket.SHUT_WR)


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _supervise(
    qemu: subprocess.Popen[bytes], folder: Path, sinks: dict[str, BinaryIO], timeout_s: float | None
) -> bool:
    """Copies output until the guest ends. Returns false if the time ran out first."""
    deadline = time.monotonic() + (timeout_s or float("inf"))
    with contextlib.ExitStack() as stack:
        stack.callback(qemu.kill)
        files = {name: stack.enter_context((folder / name).open("rb")) for name in sinks}
        while True:
            ended = qemu.poll() is not None
            for name, sink in sinks.items():
                shutil.copyfileobj(files[name], sink)
                sink.flush()
            if ended or time.monotonic() > deadline:
                return ended
            time.sleep(_POLL_S)


def _verdict(folder: Path, ended: bool, timeout_s: float | None) -> int:
    log = (folder / "kernel.log").read_text(errors="replace")
    trouble = kernel_log.first_trouble(log)
    excerpt = kernel_log.excerpt(log, trouble)
    if trouble:
        raise UvmctlError(f"The guest's kernel reports: {trouble}", log=excerpt, status=LAB_FAILED)
    if not ended:
        message = (
            f"The guest was still running after {timeout_s:g} s. Raise --timeout if it needs more."
        )
        raise UvmctlError(message, log=excerpt, status=TIMED_OUT)
    if not (folder / "status").exists():
        excerpt += "\n" + (folder / "qemu.log").read_text(errors="replace")
        message = "The guest stopped before its command ended; see the log above."
        raise UvmctlError(message, log=excerpt, status=LAB_FAILED)
    return int((folder / "status").read_text())


def run(
    machine: Machine,
    command: list[str],
    *,
    stdout: BinaryIO,
    stdin: int | None = None,
    on_terminal: bool = False,
) -> int:
    """Returns the command's exit status, or raises if the kernel complained or time ran out."""
    host_port, guest_port = socket.socketpair()
    with tempfile.TemporaryDirectory(prefix="uvmctl-lab-") as name, host_port, guest_port:
        folder = Path(name)
        _prepare(folder, machine, command, on_terminal)
        arguments = machine.command(folder, Path.cwd())
        if on_terminal:
            arguments += ["-chardev", "stdio,id=terminal,signal=off", "-serial", "chardev:terminal"]
        else:
            arguments += ["-chardev", f"socket,id=stdin,fd={guest_port.fileno()}"]
            arguments += ["-device", "virtio-serial", "-device", "virtserialport,chardev=stdin"]

        with (
            (folder / "qemu.log").open("wb") as log,
            subprocess.Popen(
                arguments,
                stdin=None if on_terminal else subprocess.DEVNULL,
                stdout=None if on_terminal else log,
                stderr=log,
                pass_fds=[guest_port.fileno()],
                preexec_fn=_die_with_parent,
            ) as qemu,
        ):
            threading.Thread(target=_forward_input, args=(stdin, host_port), daemon=True).start()
            sinks = {"stdout": stdout, "stderr": sys.stderr.buffer}
            ended = _supervise(qemu, folder, sinks, machine.options.timeout_s)
        return _verdict(folder, ended, machine.options.timeout_s)


def call(machine: Machine, module: str, *arguments: str) -> Any:
    """Runs one of our modules in the guest, and returns the JSON that it prints."""
    output = io.BytesIO()
    status = run(machine, [sys.executable, "-P", "-m", module, *arguments], stdout=output)
    if status:
        raise UvmctlError("", status=status)  # the guest has said why
    return json.loads(output.getvalue())
