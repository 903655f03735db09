import re
from pathlib import Path

from tests.support import coverage

ROOT = Path(__file__).parents[1]


def test_the_page_of_instructions_is_current():
    assert coverage.PAGE.read_text(encoding="utf-8") == coverage.page(), "Run python -m tests.support.coverage"


def test_the_readme_lists_every_page_and_no_link_is_broken():
    pages = {page.resolve() for page in (ROOT / "docs").glob("*.md")}
    links = {
        page: {(page.parent / link).resolve() for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))}
        for page in (ROOT / "README.md", *pages)
    }
    assert pages - links[ROOT / "README.md"] == set()
    assert [link for each in links.values() for link in each if not link.exists()] == []
