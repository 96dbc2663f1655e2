from dataclasses import asdict
from typing import Annotated

import typer

from uvmctl import lab
from uvmctl.cli.common import Json, Pid, print_json, print_table
from uvmctl.control import abi, cgroups
from uvmctl.control.client import Driver
from uvmctl.control.policies import Rule
from uvmctl.text import parse_assignments

app = typer.Typer(help="Choose how the driver places memory, while jobs run.")


def _describe(rule: Rule) -> str:
    words = [rule.policy, *(f"{key}={value}" for key, value in rule.parameters.items())]
    words += [f"(weight {rule.weight})"] * (rule.weight != abi.DEFAULT_WEIGHT)
    words += [f"({rule.protect_percent}% protected)"] * bool(rule.protect_percent)
    return " ".join(words + ["(the daemon's)"] * rule.leased)


def _scope(rule: Rule, cgroup: str | None) -> str:
    who = f"pid {rule.pid}{' and below' * rule.descendants}" if rule.pid else ""
    who += f"cgroup {cgroup or 'that is gone'}" if rule.cgroup else ""
    return " on ".join(filter(None, [who, rule.gpu]))


def _print_status(driver: Driver, as_json: bool) -> None:
    status = driver.status()
    paths = cgroups.paths_of({rule.cgroup for rule in status.overrides if rule.cgroup})
    if as_json:
        print_json(
            {
                "policy": status.default.policy,
                "parameters": status.default.parameters,
                "weight": status.default.weight,
                "protect_percent": status.default.protect_percent,
                "overrides": [
                    asdict(rule) | {"cgroup": paths.get(rule.cgroup or 0), "cgroup_id": rule.cgroup}
                    for rule in status.overrides
                ],
                "off_reason": status.off_reason,
                "driver_version": driver.version,
                "build_id": driver.build_id,
                "clock": lab.clock(),
                "counters": status.counters,
            }
        )
        return
    rows = [("policy", _describe(status.default))]
    for rule in status.overrides:
        rows.append((_scope(rule, paths.get(rule.cgroup or 0)), _describe(rule)))
    if status.off_reason:
        rows.append(("last reset", status.off_reason))
    print_table([*rows, ("driver", f"{driver.version}, build {driver.build_id}")])


@app.command("list")
def list_policies(as_json: Json = False) -> None:
    """List the policies of the loaded module, with their parameters."""
    policies = Driver().policies
    if as_json:
        print_json({"policies": [asdict(policy) for policy in policies]})
        return
    for policy in policies:
        print(f"{policy.name}: {policy.help}")
        print_table(
            [
                ("", f"{p.name}={p.default}", f"{p.minimum}-{p.maximum} {p.unit}", p.help)
                for p in policy.parameters
            ]
        )


@app.command()
def show(as_json: Json = False) -> None:
    """Show the policy in force, and its overrides."""
    _print_status(Driver(), as_json)


@app.command("set")
def set_policy(
    name: str,
    parameters: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    pid: Pid = None,
    cgroup: Annotated[
        str | None, typer.Option(metavar="PATH", help="Only this cgroup, and those below it.")
    ] = None,
    weight: Annotated[
        int, typer.Option(metavar="N", help="Each process's claim on contested GPU memory.")
    ] = abi.DEFAULT_WEIGHT,
    protect: Annotated[
        int, typer.Option(metavar="PERCENT", help="Each process's share that others cannot evict.")
    ] = 0,
    gpu: Annotated[str | None, typer.Option(metavar="UUID", help="Only this GPU.")] = None,
    as_json: Json = False,
) -> None:
    """Switch policy. A parameter that is not given takes its default.

    Example: sudo uvmctl policy set ariadne remote_us=50000
    """
    driver = Driver()
    share = {"weight": weight, "protect_percent": protect}
    scope = None if cgroup is None else cgroups.id_of(cgroup)
    driver.set_policy(name, parse_assignments(parameters or []), pid, gpu, cgroup=scope, **share)
    cgroups.forget_removed(driver)
    _print_status(driver, as_json)


@app.command()
def off(as_json: Json = False) -> None:
    """Return to stock, and clear every override."""
    driver = Driver()
    driver.switch_off()
    _print_status(driver, as_json)
