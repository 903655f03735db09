import inspect
import re
from pathlib import Path

import pytest

from tests.support import api, coverage

ROOT = Path(__file__).parents[1]


def test_the_page_of_instructions_is_current():
    assert coverage.PAGE.read_text(encoding="utf-8") == coverage.page(), "Run python -m tests.support.coverage"


def test_the_public_interface_is_as_its_page_promises():
    page = api.PAGE.read_text(encoding="utf-8")
    assert api.listed_names(page) == api.public_names()
    assert page == api.refreshed(page), "If no caller can break, run python -m tests.support.api"


def test_the_page_lists_the_members_of_what_functions_return():
    others = {"Any", "Callable", "Dataset", "Figure", "Iterator", "None", "Path"}
    functions = filter(inspect.isfunction, map(api.public_object, api.public_names()))
    returned = {name for each in functions for name in re.findall(r"\b[A-Z]\w+", str(each.__annotations__["return"]))}
    assert returned - others - api.listed_classes(api.PAGE.read_text(encoding="utf-8")) == set()


def test_the_check_of_that_page_notices_changes():
    page = api.PAGE.read_text(encoding="utf-8")
    for old, new in (("first_divergence(a, b)", "first_divergence(b, a)"), ("`goto(step)`", "`goto(to)`")):
        assert api.refreshed(page.replace(old, new)) != page.replace(old, new)
    with pytest.raises(AssertionError, match="Link has no mother"):
        api.refreshed(page.replace("`parent`", "`mother`"))


def test_the_readme_lists_every_page_and_no_link_is_broken():
    pages = {page.resolve() for page in (ROOT / "docs").glob("*.md")}
    links = {
        page: {(page.parent / link).resolve() for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))}
        for page in (ROOT / "README.md", *pages)
    }
    assert pages - links[ROOT / "README.md"] == set()
    assert [link for each in links.values() for link in each if not link.exists()] == []
