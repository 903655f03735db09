from dataclasses import replace
from xml.etree import ElementTree

import pytest

import rrlab

BINDINGS = dict(enumerate(["args", 88, 24, 32, 40, 48, 56, 64, 72, 80]))
MARKUP = "<script>alert(1)</script> & $x$"


@pytest.fixture(scope="module")
def launch():
    return rrlab.example_capture("temporal_filter").launch(frame=3)


@pytest.fixture(scope="module")
def shader(launch):
    return rrlab.open_port(launch, rrlab.example_port("temporal_filter") / "short.spv", bindings=BINDINGS)


@pytest.fixture(scope="module")
def found(launch, shader):
    return rrlab.blame(launch, shader)


def page_of(shown):
    """The HTML is well-formed XML."""
    return ElementTree.fromstring(f"<body>{shown._repr_html_()}</body>")


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def marked(page):
    return [text_of(each) for each in page.findall(".//div[@class='marked']")]


def page_with(found, suspects):
    return page_of(type(found)(found.status, found.verdict, suspects, found.comparison, found.notes))


def test_the_source_stands_beside_the_listing_with_both_lines_marked(found):
    page = page_of(found)
    assert marked(page) == [
        "30 float depth = fma(around.w, 0.2, min(min(around.x, around.y), around.z));",
        "123 fma.rn.f32 %f70, %f15, 0f3E800000, %f69;",
    ]
    first = text_of(page[1])
    for part in ("textureGather", "confirmed", ".suspects[0].debug_port()", ".suspects[0].debug_original()"):
        assert part in first
    assert all(each in first for each in found.suspects[0].evidence)
    assert marked(page_of(found.suspects[0])) == marked(page)


def test_the_first_suspect_is_shown_whole_and_the_others_are_listed(found):
    first = found.suspects[0]
    other = replace(first, original_stop=None, confirmed=False, stage="norm")
    page = page_with(found, [first, other])
    assert [each.get("class") for each in page.iter("blockquote")] == ["port", "original"]
    assert list(map(text_of, page.findall(".//tr")[1])) == [
        ".suspects[1]",
        "short.comp:30",
        "no",
        first.message,
        first.code,
    ]
    alone = page_of(other)
    assert [each.get("class") for each in alone.iter("blockquote")] == ["port"]
    for part in ("only ranked", '"norm"', "No step of the original", ".debug_port()"):
        assert part in text_of(alone)


def test_users_text_stays_text(launch, shader, tmp_path):
    source = (rrlab.example_port("temporal_filter") / "short.comp").read_text()
    (tmp_path / "short.comp").write_text(source.replace(";\n", f"; // {MARKUP}\x1b\n"))
    found = rrlab.blame(launch, shader, sources=tmp_path)
    page = page_with(found, [replace(found.suspects[0], message=MARKUP, evidence=(MARKUP,))])
    assert page.find(".//script") is None
    assert marked(page)[0].endswith(f"{MARKUP}\\x1b")
    assert MARKUP in text_of(page[1][0])
    assert "\x1b" not in repr(found)


def test_the_plain_text_has_both_lines_and_says_the_message_once(found):
    text = repr(found)
    assert "short.comp:30  float depth" in text
    assert "line 123  fma.rn.f32" in text
    assert text.count(found.suspects[0].message) == 1


def test_a_right_port_shows_its_verdict_alone(launch):
    page = page_of(rrlab.blame(launch, launch))
    assert "right on the CPU" in text_of(page)
    assert len(page) == 1
