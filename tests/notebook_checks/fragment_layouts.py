def check(gather, row_steps, column_steps, formula, offsets, known, **_):
    assert gather.sel(lane=0).to_numpy().tolist() == [[0, 2], [16, 18], [4, 6], [20, 22]]
    assert (row_steps, column_steps) == ({1: 1, 2: 2, 4: 16, 8: 32, 16: 4}, {1: 64, 2: 128, 4: 256})
    assert (formula == offsets).all()
    assert (known[:, :8] == formula).all()
