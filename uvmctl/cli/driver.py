from pathlib import Path
from typing import Annotated

import typer

from uvmctl.cli.common import Debug, DriverVersion, Json, Source, print_json

app = typer.Typer(help="Build the patched nvidia-uvm module.")


@app.command()
def build(
    source: Source = None,
    driver_version: DriverVersion = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="RELEASE", help="As `uname -r` prints it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the module here.")] = None,
    debug: Debug = False,
    as_json: Json = False,
) -> None:
    """Patch a copy of the driver's source, and build nvidia-uvm.ko from it.

    By default that is the installed driver's source, else the distribution's 550, for the running
    kernel, else the distribution's. Nothing is installed or loaded.
    """
    import shutil

    from uvmctl.driver import build as builds
    from uvmctl.driver import kernel as kernels
    from uvmctl.driver import source as sources
    from uvmctl.lab import standin

    tree = sources.choose(source, driver_version) or sources.installed() or sources.from_package()
    target = kernels.choose(kernel)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    symbols = builds.installed_symbols(tree, target)
    result = builds.build(tree, target, symbols or standin.build(tree, target).symbols, debug=debug)
    module = shutil.copyfile(result.module, out / builds.MODULE) if out else result.module

    if as_json:
        print_json(
            {
                "module": str(module.absolute()),
                "driver_version": tree.version,
                "kernel": target.release,
                "build_id": result.build_id,
                "linked_against": "nvidia" if symbols else "softgpu",
                "cached": result.cached,
            }
        )
        return
    print(module)
    print(f"Driver {tree.version}, Linux {target.release}, build {result.build_id}")
    if not symbols:
        print("That driver is not installed for that kernel, so this module is for the lab only.")
