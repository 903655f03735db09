"""The regions of a launch of a K or M layer, from the layer's table and the sizes among its arguments."""

from rrlab.capture.regions import Region
from rrlab.dlss.layers import LAYERS_BY_KERNEL, PLANE, Layer


def layer_regions(layer: Layer, args: bytes) -> list[Region]:
    (width, height), _ = layer.size_and_shift(args)
    return [
        Region(
            tensor.name,
            tensor.argument,
            layer.format,
            (height >> tensor.is_half_size, width >> tensor.is_half_size, tensor.channels),
            ("y", "x", "channel"),
            planes=PLANE if layer.network == "M" else None,
        )
        for tensor in layer.tensors
    ]


def known_regions(kernel: str, args: bytes) -> list[Region]:
    """None for other kernels."""
    layer = LAYERS_BY_KERNEL.get(kernel)
    return layer_regions(layer, args) if layer and len(args) >= layer.args_size else []
