"""A bar is drawn only where someone watches it."""

import io
import sys

import pytest

from rrlab import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(("kind", "is_drawn"), [(io.StringIO, False), (Terminal, True), (Cell, True)])
def test_a_bar_needs_a_terminal_or_a_notebook(monkeypatch, kind, is_drawn):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    with progress.progress_bar("work", 2, "block", shown=True) as report:
        report(1)
    assert bool(stream.getvalue()) == is_drawn
