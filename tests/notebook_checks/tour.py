def check(exact, rounding, run, diff, worst, tolerant, workbench, blamed, report, **_):
    assert exact.identical
    assert (run.numerics, run.blocks) == ("sm_90", None)
    assert (rounding.blocks.failing > 0).all()
    assert worst == (4, 3, 0)
    assert set(diff.worst_blocks(48)) == {worst, *((7, y, 0) for y in range(6))}
    assert diff.figures["psnr"] > 60
    assert int((tolerant.blocks.failing > 0).sum()) == 1
    assert workbench.map.diff.verdict == diff.verdict
    assert blamed.suspects[0].place == "k_enc2.comp:99"
    assert diff.verdict in report.read_text(encoding="utf-8")
