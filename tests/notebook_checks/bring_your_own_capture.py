def check(found, diff, report, doubled, workbench, **_):
    assert ("sm_90", False) in [(each.numerics, each.fuse) for each in found.matches]
    assert diff.identical
    assert "passed: of 1 launch, 1 passed" in report.read_text(encoding="utf-8")
    assert doubled.tolist() == list(range(0, 16, 2))
    assert [each.index for each in workbench.diff.differences()] == [(5,)]
