"""A program or a script that was written against the release keeps working."""

import inspect
import json
import re
from pathlib import Path

import pytest

from rrlab.cli import main
from tests.released.make import parameters
from tests.support import api

HERE = Path(__file__).parent
CALL = re.compile(r"`([\w.]+)(\([^`]*\))?`")


def signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def breaks(old, new):
    """The parameters of `old` that `new` moves or changes, and those that it newly demands."""
    old, new = signature(old).parameters, signature(new).parameters

    def is_kept(position, was):
        if (now := new.get(was.name)) is None or was.default not in (was.empty, now.default):
            return False
        if was.kind == was.KEYWORD_ONLY:
            return now.kind in (now.KEYWORD_ONLY, now.POSITIONAL_OR_KEYWORD)
        return now.kind == was.kind and (was.kind == was.VAR_KEYWORD or list(new).index(was.name) == position)

    def is_demanded(now):
        return now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD)

    changed = [was.name for position, was in enumerate(old.values()) if not is_kept(position, was)]
    return changed + [name for name, now in new.items() if name not in old and is_demanded(now)]


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("(a, b=1, more=0, *, also=0, c=2)", []),
        ("(a, more=0, b=1, *, c=2)", ["b"]),
        ("(a, *, b=1, c=2)", ["b"]),
        ("(a, b=1, *, c=3)", ["c"]),
        ("(a, b=1, *, more)", ["c", "more"]),
    ],
)
def test_breaks_are_noticed(new, broken):
    assert breaks("(a, b=1, *, c=2)", new) == broken


def test_every_name_and_member_takes_its_arguments_in_order_with_their_defaults():
    released = (HERE / "signatures.txt").read_text(encoding="utf-8")
    assert api.listed_names(released) <= api.public_names()
    today = api.refreshed(released)  # fails on a member that is gone
    for (name, old), (_, new) in zip(CALL.findall(released), CALL.findall(today), strict=True):
        assert bool(old) == bool(new), f"{name} is called where it was not, or the reverse"
        assert not old or breaks(old, new) == [], f"{name}{old} is now {name}{new}"


def test_every_command_takes_its_arguments_in_order_and_its_options_with_their_defaults():
    released = [json.loads(line) for line in (HERE / "options.jsonl").read_text(encoding="utf-8").splitlines()]
    today = list(parameters(main))
    for command in {each["command"] for each in released}:
        old, new = ([each for each in side if each["command"] == command] for side in (released, today))
        arguments = [each for each in new if each["kind"] == "argument"]
        options = {spelling: each for each in new if each["kind"] == "option" for spelling in each["spellings"]}
        for was in old:
            where = f"{command} {was['spellings'][0]}"
            if was["kind"] == "argument":
                now = arguments.pop(0)
            else:
                now = options[was["spellings"][0]]
                assert set(was["spellings"]) <= set(now["spellings"]), where
            assert not now["choices"] or set() < set(was["choices"]) <= set(now["choices"]), where
            assert was["required"] or not now["required"], where
            for key in ("default", "nargs", "multiple", "is_flag"):
                assert now[key] == was[key], f"{where}: {key}"
            new.remove(now)
        assert [each["spellings"] for each in new if each["required"]] == [], command
