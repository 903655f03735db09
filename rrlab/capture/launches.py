"""A capture's launches, each assembled when first used, as that can mean reading the dump's names and the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

from rrlab.capture.assembly import assemble_launch
from rrlab.capture.defaults import Defaults, own_defaults
from rrlab.capture.entries import Entry
from rrlab.capture.evidence import Evidence
from rrlab.capture.launch import Launch
from rrlab.capture.region_choice import RegionChoice
from rrlab.capture.samplers import Samplers, with_samplers
from rrlab.display import Summary, Table


@dataclass
class Assembler:
    """Holds what the launches of a capture have in common."""

    evidence: Evidence
    defaults: Defaults
    given: Defaults  # by the caller, which come before a launch folder's own
    regions: RegionChoice
    samplers: Samplers
    _assembled: dict[Path, Launch] = field(default_factory=dict)

    def launch(self, entry: Entry) -> Launch:
        if entry.path not in self._assembled:
            defaults = own_defaults(entry.path, self.given, self.defaults)
            launch = assemble_launch(entry, self.evidence, defaults, self.regions.of(entry))
            images, notes = with_samplers(launch.images, self.samplers), (*launch.notes, *self.regions.notes(entry))
            self._assembled[entry.path] = replace(launch, images=images, notes=notes)
        return self._assembled[entry.path]


class Launches(Sequence[Launch]):
    def __init__(self, entries: Sequence[Entry], assembler: Assembler) -> None:
        self._entries = entries
        self._assembler = assembler

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Launch]: ...
    def __getitem__(self, index: int | slice) -> Launch | Sequence[Launch]:
        if isinstance(index, slice):
            return Launches(self._entries[index], self._assembler)
        return self._assembler.launch(self._entries[index])

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        rows = [(index, entry.kernel, entry.path.name) for index, entry in enumerate(self._entries)]
        table = Table("Launches", ("index", "kernel", "folder"), rows)
        return Summary("Capture.launches", f"({len(self):,})", tables=[table]).text()
