import pickle

import rrlab


def test_a_layer_gets_its_regions_however_it_is_made(tmp_path):
    layer = rrlab.example_capture("k_enc2").launch()
    arrays = {offset: layer.allocations[key].read()[delta:] for offset, (key, delta) in layer.pointers.items()}
    made = rrlab.Launch.from_arrays(None, layer.kernel, [layer.args], layer.grid, layer.block).replace(args=arrays)
    folder = made.save(tmp_path / "capture")
    (folder / "regions.json").unlink()
    opened = pickle.loads(pickle.dumps(rrlab.open_capture(folder).launch()))
    assert list(made.regions) == list(opened.regions) != []
    assert {region.dims for region in opened.regions.values()} == {("y", "x", "channel")}
