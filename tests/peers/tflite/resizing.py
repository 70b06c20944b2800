"""Models that resize images, from every size up to 64 to every other."""

from typing import Any

import numpy as np

from tflite.build import Graph, Shape, Tensor
from tflite.cases import BYTES, CODINGS, case

BILINEAR = "RESIZE_BILINEAR:ResizeBilinear"
NEAREST = "RESIZE_NEAREST_NEIGHBOR:ResizeNearestNeighbor"
WAYS = ("", "alignCorners", "halfPixelCenters")
LARGEST = 64


def resized(g: Graph, name: str, x: Tensor, size: Shape, way: str) -> Tensor:
    batch, _, _, channels = g.stored.tensors[x.index].shape
    options: dict[str, Any] = dict.fromkeys(way.split(), True)
    return g.op(name, [x, size], shape=[batch, *size, channels], **options)


@case(codes=1, dtype=BYTES, size=([9, 14], [2, 3], [1, 1]), way=WAYS)
def resizing(g: Graph, dtype: str, size: Shape, way: str) -> list[Tensor]:
    x = g.input([2, 4, 5, 3], dtype, CODINGS.get(dtype))
    return [resized(g, name, x, size, way) for name in (BILINEAR, NEAREST)]


@case(dtype=(*BYTES, "i2"), way=(*WAYS, "alignCorners halfPixelCenters"))
def nearest_to_a_given_size(g: Graph, dtype: str, way: str) -> Tensor:
    x = g.input([1, 28, 26, 2], dtype, CODINGS.get(dtype))
    options: dict[str, Any] = dict.fromkeys(way.split(), True)
    return g.op(NEAREST, [x, g.given(np.array([[46, 1000]], "i4"))], **options)


@case(codes=1, delegates=True, dtype=("i1", "u1"), way=WAYS)
def bilinear_to_a_large_size(g: Graph, dtype: str, way: str) -> Tensor:
    """Without the delegate, LiteRT's positions drift for `i8`."""
    return resized(g, BILINEAR, g.input([1, 3, 20, 4], dtype, CODINGS[dtype]), [7, 1000], way)


def every_size(g: Graph, name: str, dtype: str, way: str) -> list[Tensor]:
    """The heights cover the lower half of the old sizes, and the widths the upper half."""
    half, results = LARGEST // 2, []
    for old in range(1, half + 1):
        x = g.input([1, old, old + half, 1], dtype, CODINGS.get(dtype))
        sizes = ([new, LARGEST + 1 - new] for new in range(1, LARGEST + 1))
        images = [
            g.op("RESHAPE", [resized(g, name, x, it, way), [-1]], shape=[it[0] * it[1]])
            for it in sizes
        ]
        count = sum(g.stored.tensors[image.index].shape[0] for image in images)
        results.append(g.op("CONCATENATION:Concatenation", images, shape=[count]))
    return results


case(settles=False, name=[NEAREST], dtype=("f4", "i1"), way=WAYS)(every_size)
case(codes=1, delegates=True, name=[BILINEAR], dtype=["i1"], way=WAYS)(every_size)
# Each engine rounds a position twice, which can part two below 64 by 8e-6. That is so on both axes,
# and neighbours in noise differ by up to twice the largest value.
case(share=3.2e-5, settles=False, name=[BILINEAR], dtype=["f4"], way=WAYS)(every_size)
