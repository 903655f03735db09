"""The regions of a launch of a K or M layer, from the layer's table and the sizes among its arguments."""

from rrlab.dlss.layers import LAYERS_BY_KERNEL, PLANE, Layer
from rrlab.model.regions import Region


def layer_regions(layer: Layer, args: bytes) -> list[Region]:
    (width, height), _ = layer.size_and_shift(args)
    planes = PLANE if layer.network == "M" else None
    regions = []
    for tensor in layer.tensors:
        size = (height // 2, width // 2) if tensor.is_half_size else (height, width)
        shape = (*size, tensor.channels)
        regions.append(Region(tensor.name, tensor.argument, layer.format, shape, ("y", "x", "channel"), planes=planes))
    return regions


def known_regions(kernel: str, args: bytes) -> list[Region]:
    """Empty for other kernels."""
    layer = LAYERS_BY_KERNEL.get(kernel)
    return layer_regions(layer, args) if layer and len(args) >= layer.args_size else []
