"""`rrlab dispatch`."""

from pathlib import Path

import click

from rrlab.cli.output import echo, json_option, print_json


@click.command()
@click.argument("shader", required=False, type=click.Path(path_type=Path))
@click.argument("manifest", required=False, type=click.Path(path_type=Path))
@click.argument("repeats", default=1, type=click.IntRange(min=1))
@click.argument("subgroup", default=32, type=click.IntRange(min=1))
@click.option("--device", metavar="NAME", help="The device's name, or part of it.")
@click.option("--devices", "list_only", is_flag=True, help="List the devices and what each offers, and run nothing.")
@click.option("--kvk", type=click.Path(path_type=Path), help="A runner of your own, in place of the built-in one.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop the runner after this long.  [default: 120]")
@json_option
def dispatch(
    shader: Path | None,
    manifest: Path | None,
    repeats: int,
    subgroup: int,
    device: str | None,
    list_only: bool,
    kvk: Path | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run one Vulkan compute dispatch, as d4r's kvk does.

    SHADER is a .spv file, and MANIFEST names its inputs and outputs. With REPEATS above 1, the dispatch is also timed.
    SUBGROUP is the subgroup size, by default 32.
    """
    from dataclasses import asdict

    from rrlab.capture.dispatch import read_manifest
    from rrlab.devices.vulkan.client import list_devices
    from rrlab.runners.runner import DEFAULT_TIMEOUT, run_dispatch

    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    if list_only and shader is None:
        offers = list_devices(timeout)
        if as_json:
            print_json({"devices": [asdict(offer) for offer in offers]})
        else:
            echo("\n".join(map(str, offers)))
        return
    if list_only or shader is None or manifest is None:
        raise click.UsageError("Give either SHADER and MANIFEST, or --devices.")

    report = run_dispatch(
        shader, read_manifest(manifest), repeats=repeats, subgroup=subgroup, kvk=kvk, device=device, timeout=timeout
    )
    if as_json:
        print_json(asdict(report))
        return
    compiled = [] if report.compile_seconds is None else [f"pipeline compile: {report.compile_seconds * 1000:.0f} ms"]
    echo("\n".join([*compiled, f"Ran on {report.device}.", *report.notes]), err=True)
    if report.timing:
        echo(report.timing)
