def check(validation, block, found, wrong_from, right_up_to, bench, **_):
    assert validation.at_fault == ("port",)
    assert validation.worst_blocks() == [block] == [(2, 1, 0)]
    assert found.first == "probabilities"
    assert not found.differs.scores.any()
    assert right_up_to < wrong_from
    assert wrong_from > 21.64
    assert (bench.debugger.block, bench.stages.stage) == (block, "probabilities")
    assert "st.global" in bench.debugger.statement
