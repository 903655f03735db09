"""The section for a Blame. Its sentences quote code and memory, so what is always shown is made from its fields."""

from dataclasses import replace

from rrlab.debugger.blame.verdict import Blame, Suspect
from rrlab.errors import Error
from rrlab.options import call_of
from rrlab.reports.commands import blame_command
from rrlab.reports.privacy import Privacy
from rrlab.reports.section import Section, command_from, input_hashes, launch_facts, mark_of, section_of
from rrlab.reports.subjects import comparison_section

_WITHHELD = (
    "Source text, statements and evidence need --include ptx. What each suspect does quotes code and values from "
    "memory, and needs --include values too."
)


def blame_section(blame: object, privacy: Privacy) -> Section:
    if not isinstance(blame, Blame):
        raise Error(f"blame= takes what rrlab.blame returned, not a {type(blame).__name__}.")
    call = call_of(blame, "blame")
    launch, port = (call.arguments["launch"], call.arguments["port"]) if call else (None, None)
    is_open = privacy.ptx and privacy.values
    parts = [_suspect_section(each, privacy) for each in blame.suspects]
    notes = [*{privacy.text(note): note for note in blame.notes}.values()]  # some differ only in what is withheld
    if blame.suspects and not is_open:
        notes.append(_WITHHELD)
    return Section(
        f"Blame of {launch.kernel}" if launch else "Blame",
        mark_of(blame),
        blame.verdict if is_open or not blame.suspects else _plain_verdict(blame),
        [
            *(launch_facts(port) if port else []),
            *([] if blame.comparison is None else [("outputs", blame.comparison.verdict)]),
        ],
        notes=notes,
        hashes=list(input_hashes(port)) if port else (),
        command=command_from(lambda: blame_command(blame)),
        parts=parts,
        launches=[each for each in (launch, port) if each],
    )


@section_of.register
def lone_blame_section(blame: Blame, privacy: Privacy) -> Section:
    """With the comparison of its two replays."""
    section = blame_section(blame, privacy)
    if blame.comparison is None:
        return section
    outputs = comparison_section(blame.comparison, privacy, with_command=False)
    return replace(section, parts=[*section.parts, replace(outputs, heading="The two replays")])


def _plain_verdict(blame: Blame) -> str:
    first = blame.suspects[0]
    named = f"the first suspect is {first.place} ({_finding(first)})"
    if all(each.kind == "order" for each in blame.suspects):
        return f"the elements that were followed differ only in the order of sums; {named}"
    if blame.comparison is None:
        return f"the port does not run to its end; {named}"
    return (
        f"the port's output is right on the CPU, but {named}"
        if blame.comparison.passed
        else f"the port differs; {named}"
    )


def _finding(suspect: Suspect) -> str:
    return f"{suspect.kind}, {'confirmed' if suspect.confirmed else 'not confirmed'}"


def _suspect_section(suspect: Suspect, privacy: Privacy) -> Section:
    facts: list[tuple[str, object]] = []
    if privacy.ptx:
        facts += [("source", suspect.source and suspect.source.text), ("statement", suspect.statement)]
        facts.append(("evidence", " ".join(suspect.evidence)))
    facts += [("element", suspect.element), ("stage", suspect.stage), ("in the port", suspect.port_stop)]
    facts.append(("in the original", suspect.original_stop))
    if privacy.ptx and (original := suspect.debug_original()):
        facts.append(("the original runs", original.source or original.statement))
    verdict = f"{suspect.message} ({_finding(suspect)})" if privacy.ptx and privacy.values else _finding(suspect)
    return Section(suspect.place, "failed", verdict, [(name, str(value)) for name, value in facts if value])
