def check(out, debugger, bad, why, parted, findings, window, stepper, **_):
    assert [each for each in range(32) if out[each] != 0] == [19]
    assert bad == [("%power", 19)]
    assert [link.value for link in why.chain] == [float("inf"), 130, 130]
    assert debugger.stepper.step == debugger.step > why.step
    assert parted.statement == "shfl.sync.bfly.b32 %other, %sum, 4, 31, -1"
    assert list(findings) == []
    assert window.statement.startswith("mma.sync")
    assert (stepper.step, stepper.thread) == (window.step, 5)
