def check(builds, diff, report, work, **_):
    assert builds.outcomes == {"baseline": "exact", "hoisted": "exact", "one-bit": "different", "cut-short": "crashed"}
    rows = {row["label"]: row for row in builds.summary()["runs"]}
    assert rows["one-bit"]["differentProducts"] == ["frame-0.head.bin", "frame-1.head.bin"]
    assert len(rows["hoisted"]["roundMediansUs"]) == 2
    assert [(each.index, each.steps) for each in diff.differences()] == [((21, 37, 18), 1)]
    assert "1 of 3 candidates exact" in report.read_text(encoding="utf-8")
    assert report.parent == work.parent == work.cwd()
