from typing import Annotated

import typer

from uvmctl.cli.common import Json, Pid

_DAY_S = 86400


def trace(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    pid: Pid = None,
    duration: Annotated[
        float | None,
        typer.Option(metavar="S", min=0, max=365 * _DAY_S, help="Stop after this many seconds."),
    ] = None,
    events: Annotated[
        bool, typer.Option("--events", help="A line per event, instead of per second.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show faults and migrations live, by process. With a command, until that ends.

    Example: sudo uvmctl trace -- python train.py
    """
    from uvmctl.trace import session

    interval_s = None if events or as_json else 1
    raise typer.Exit(
        session.trace(
            command or [], pid=pid, duration_s=duration, as_json=as_json, interval_s=interval_s
        )
    )
