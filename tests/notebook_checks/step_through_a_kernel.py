def check(out, debugger, lane, why, window, stepper, **_):
    assert [each for each in range(32) if out[each] != 0] == [lane] == [19]
    assert [link.value for link in why.chain] == [float("inf"), 130, 130]
    assert debugger.stepper.step == debugger.step > why.step
    assert window.statement.startswith("mma.sync")
    assert (stepper.step, stepper.thread) == (window.step, 5)
