def check(launch, correct, faulty, **_):
    assert "launch 1" in launch.images[64].origin
    assert (launch.images[64].read() == launch.recorded.surfaces[64]).all(axis=-1).any()
    assert correct.identical
    assert {(each.output, each.index[1]) for each in faulty.differences()} == {("surface 80", 0)}
