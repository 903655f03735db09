"""Sections for the validation of a launch, and for a table of those."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os.path import commonpath
from pathlib import Path
from typing import Any

from rrlab.capture import open_capture
from rrlab.display import Table
from rrlab.errors import Error
from rrlab.reports.baking import baked_map
from rrlab.reports.comparisons import block_words, folder_of, output_hashes
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import input_hashes, launch_facts, ptx_words
from rrlab.reports.section import Command, Section, section_of
from rrlab.validation.captures import CaptureValidation, Row
from rrlab.validation.validation import Validation


@section_of.register
def validation_section(validation: Validation, privacy: Privacy) -> Section:
    summary, launch, port = validation._summary(), validation._call.launch, validation._port
    facts = [fact for fact in summary.facts if fact[0] != "layer"]
    words: Command = [
        launch.path or "CAPTURE",
        folder_of(port.actual.result.origin) or "PORT",
        *_settings(validation.summary()),
        f"--layer={validation._call.layer.name}",
        *block_words(port.expected.result),
    ]
    if port.expected.name == "PTX":
        words = [*words, *(ptx_words(launch.defaults) if launch.defaults.ptx is not None else ["--ptx", "PTX"])]
    return Section(
        f"{validation._call.layer.name}: {launch.kernel}",
        "passed" if validation.passed else "failed",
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
        words,
        launches=[launch],
    )


@section_of.register
def table_section(table: CaptureValidation, privacy: Privacy) -> Section:
    folder = Path(commonpath([row.folder for row in table.rows]))
    folder = folder.parent if folder.name == "replay" else folder
    checked = [row.validation for row in table.rows if row.validation]
    settings = (
        [word for word in _settings(checked[0]) if all(word in _settings(each) for each in checked)] if checked else []
    )
    return Section(
        f"Validation of {folder.name}",
        "error" if any(row.outcome == "error" for row in table.rows) else "passed" if table.passed else "failed",
        table.verdict,
        [("capture", folder), ("coverage", f"{len(checked):,} of {len(table.rows):,} launches")],
        table._summary().tables,
        command=[folder, "PORTS", *(settings or ["--validate"])],
        parts=[_with_inputs(_row_section(row), row) for row in table.rows],
    )


def _row_section(row: Row) -> Section:
    name = Path(row.folder).name
    if (found := row.validation) is None:
        return Section(name, row.outcome, row.error or "skipped: not a K or M layer")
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
        command=[Path(row.folder), f"PORTS/{name}", *_settings(found)],
    )


def _with_inputs(section: Section, row: Row) -> Section:
    """A row holds no memory, so its launch is opened again."""
    if row.outcome != "skipped":
        with suppress(Error):
            launch = open_capture(row.folder).launches[0]
            return replace(section, hashes=list(input_hashes(launch)), launches=[launch])
    return section


def _settings(found: Mapping[str, Any]) -> list[str]:
    words = ["--validate", *(f"--{key}={found[key]}" for key in ("variant", "numerics", "architecture") if found[key])]
    return words + ["--real-capture"] * found["real_capture"] + ["--no-ptx"] * (found["against"] == "model")
