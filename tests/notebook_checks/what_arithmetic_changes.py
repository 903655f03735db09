def check(profiles, spread, fusion, search, **_):
    assert profiles.differing["sm_90"] == 0
    assert profiles.differing["ideal"] > 9000
    assert (spread.blocks.failing > 0).all()
    assert fusion["differing"] > 2000
    assert [(each.numerics, each.fuse) for each in search.matches] == [("sm_120", True)]
