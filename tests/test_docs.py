import ast
import inspect
import re
import shutil
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import api, coverage
from tests.support.vulkan import needs_vulkan
from tests.support.with_triton import needs_triton

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "data.example" / "README.md", *MANUAL]
NEEDS = {"candidates.md": needs_vulkan, "cases.md": needs_vulkan, "stages.md": needs_vulkan, "triton.md": needs_triton}


class Example(NamedTuple):
    code: str  # after as many blank lines as make its line numbers those of its page
    excuse: str | None


def examples_of(text):
    blocks = re.finditer(r"(?ms)^(?: *<!-- not run: ([^\n]+) -->\n)? *```python\n(.*?)^ *```$", text)
    return [Example("\n" * text.count("\n", 0, each.start(2)) + textwrap.dedent(each[2]), each[1]) for each in blocks]


def run_example(code, name, variables):
    """An expression whose comment starts with a literal, as in `diff.passed  # True: ...`, must have that value."""
    lines = code.splitlines()
    for statement in ast.parse(code, name).body:
        comment = lines[statement.end_lineno - 1].partition("  # ")[2]
        claim = re.fullmatch(r"""(True|False|None|\d+|"[^"]*"|\([\d, ]+\)|\[[\d(), ]*\]|\{.*\})(: .*)?""", comment)
        if claim and isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), name, "eval"), variables)
            assert value == ast.literal_eval(claim[1]), f"{name}:{statement.lineno}"
        else:
            exec(compile(ast.Module([statement], []), name, "exec"), variables)


def links_of(page):
    """The files that it links to, each with its anchor or an empty string."""
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8"))
    return {((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in links}


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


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
    returned = {name.removeprefix("Notebook") for name in returned}  # a listed class with its widget
    assert returned - others - api.listed_classes(api.PAGE.read_text(encoding="utf-8")) == set()


def test_the_check_of_that_page_notices_changes():
    page = api.PAGE.read_text(encoding="utf-8")
    for old, new in (("first_divergence(a, b)", "first_divergence(b, a)"), ("`goto(step)`", "`goto(to)`")):
        assert api.refreshed(page.replace(old, new)) != page.replace(old, new)
    with pytest.raises(AssertionError, match="Link has no mother"):
        api.refreshed(page.replace("`parent`", "`mother`"))


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "index.md").resolve()
    assert {page.resolve() for page in MANUAL} - {path for path, _ in links_of(index)} <= {index}


def test_no_link_is_broken():
    broken = [
        (name_of(page), path.name, anchor)
        for page in PAGES
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    sources = [file for folder in ("rrlab", "tests") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_code_that_the_pages_name_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    paths = re.findall(r"(?<=[` ])(?:rrlab|tests)/[\w./-]*\w", text)
    modules = [ROOT / name.replace(".", "/") for name in re.findall(r"-m (tests[\w.]+)", text)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [module for module in modules if not (module.is_dir() or module.with_suffix(".py").exists())] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=NEEDS.get(page.name, ()))
        for page in PAGES
        if examples_of(page.read_text("utf-8"))
    ],
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data.example", tmp_path / "data.example")
    monkeypatch.chdir(tmp_path)
    variables = {}
    for example in examples_of(page.read_text("utf-8")):
        compile(example.code, str(page), "exec")
        if not example.excuse and page.parent.name != "internals":  # those show rrlab's own source
            run_example(example.code, str(page), variables)


def test_few_examples_are_excused():
    examples = [each for page in PAGES for each in examples_of(page.read_text("utf-8"))]
    assert sum(each.excuse is not None for each in examples) < len(examples) / 8


def test_an_example_that_claims_a_wrong_value_fails():
    right, wrong = examples_of("```python\nx = 2\nx  # 2: so far\n```\n\n```python\nx + 1  # 4\n```\n")
    variables = {}
    run_example(right.code, "page", variables)
    with pytest.raises(AssertionError, match="page:7"):
        run_example(wrong.code, "page", variables)
