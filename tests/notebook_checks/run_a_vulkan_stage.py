def check(found, correct, poisoned, diff, on_device, **_):
    first = found.suspects[0]
    assert (first.place, first.confirmed) == ("short.comp:30", True)
    assert "0.2," in first.source.text
    assert "0f3E800000" in first.debug_original().statement
    assert correct.identical
    assert poisoned.identical
    assert {(each.output, each.index[1]) for each in diff.differences()} == {("surface 80", 0)}
    assert "fract(" in on_device.suspects[0].source.text
