def check(validation, block, found, wrong_from, right_up_to, bench, hip_validation, blamed, mended, **_):
    assert validation.at_fault == ("port",)
    assert validation.worst_blocks() == [block] == [(2, 1, 0)]
    assert found.first == "probabilities"
    assert not found.differs.scores.any()
    assert right_up_to < wrong_from
    assert wrong_from > 21.64
    assert (bench.debugger.block, bench.stages.stage) == (block, "probabilities")
    assert "st.global" in bench.debugger.statement
    assert hip_validation.at_fault == ("port",)
    assert all(x == 3 or y == 2 for x, y, _ in hip_validation.worst_blocks(12))
    assert [each.source.line for each in blamed.suspects if "2 * length - 1" in each.source.text] == [156]
    assert mended.passed
