"""Sections for the validation of a launch, and for a table of those."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from os.path import commonpath
from pathlib import Path

from rrlab.capture import Launch, open_capture
from rrlab.capture.calls import call_of
from rrlab.display import Table
from rrlab.dlss.validate import CaptureValidation, Row
from rrlab.dlss.validation import Validation
from rrlab.errors import Error
from rrlab.reports.baking import baked_map
from rrlab.reports.commands import validation_command
from rrlab.reports.comparisons import output_hashes
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import input_hashes, launch_facts
from rrlab.reports.section import Section, command_from, mark_of, section_of, unjudged


@section_of.register
def validation_section(validation: Validation, privacy: Privacy) -> Section:
    summary, launch, port = validation.describe(), validation._call.launch, validation._port
    facts = [fact for fact in summary.facts if fact[0] != "layer"]
    return Section(
        f"{validation._call.layer.name}: {launch.kernel}",
        mark_of(validation),
        validation.verdict,
        [*launch_facts(launch), *facts, ("coverage", validation._coverage)],
        summary.tables,
        summary.notes,
        [
            baked_map(f"Error map, {check.name}", check.comparison)
            for check in validation._gates
            if check is port or not check.passed
        ],
        [*input_hashes(launch), *output_hashes(port.comparison, (port.expected.name, "port"))],
        command_from(lambda: validation_command(validation)),
        launches=[launch],
    )


@section_of.register
def table_section(table: CaptureValidation, privacy: Privacy) -> Section:
    folder = Path(commonpath([row.folder for row in table.rows]))
    folder = folder.parent if folder.name == "replay" else folder
    checked = [row.validation for row in table.rows if row.validation]
    return Section(
        f"Validation of {folder.name}",
        mark_of(table),
        table.verdict,
        [("capture", folder), ("coverage", f"{len(checked):,} of {len(table.rows):,} launches")],
        table.describe().tables,
        command=command_from(lambda: validation_command(table)),
        parts=[_part(table, row) for row in table.rows],
    )


def _row_section(row: Row) -> Section:
    name = Path(row.folder).name
    if (found := row.validation) is None:
        return Section(name, row.outcome, unjudged(row.error) if row.error else "skipped: not a K or M layer")
    checks = found["checks"]
    faults = [(check, fault) for check, each in checks.items() if each["gated"] for fault in each["faults"]]
    facts = [(key, found[key]) for key in ("layer", "variant", "numerics", "architecture", "limits") if found[key]]
    worst = [("worst blocks", ", ".join(str(tuple(block)) for block in found["blocks"]["worst"]) or "none differ")]
    return Section(
        name,
        row.outcome,
        found["verdict"],
        facts + worst,
        [Table("Faults", ("check", "fault"), faults)],
        found["notes"],
    )


def _part(table: CaptureValidation, row: Row) -> Section:
    section = _row_section(row)
    if row.outcome != "skipped":
        with suppress(Error):
            launch = _launch_of(table, row)
            command = command_from(partial(validation_command, table, launch))
            return replace(section, hashes=list(input_hashes(launch)), command=command, launches=[launch])
    return section


def _launch_of(table: CaptureValidation, row: Row) -> Launch:
    """A row holds no memory, so its launch is looked up or opened again."""
    call = call_of(table, "validate")
    launches: list[Launch] = list(call.arguments["launch"].launches) if call else []
    return next((each for each in launches if str(each.path) == row.folder), None) or open_capture(row.folder).launch()
