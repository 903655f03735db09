def check(rrlab, launch, correct, poisoned, diff, explanation, run, found, x, **_):
    assert correct.identical
    assert poisoned.identical
    assert {(each.output, each.index[1]) for each in diff.differences()} == {("surface 80", 0)}
    assert [120, "%f64"] in rrlab.propose_probes(explanation, count=16)
    assert (explanation.block, len(run.probes)) == ((0, 0, 0), 13)
    assert [each.register for each in found.differences] == ["%f64", "%f71"]
    assert found.first.statement.startswith("tex.2d")
    assert x < 0
    assert launch.images[32].sampler.address == ("clamp", "clamp")
