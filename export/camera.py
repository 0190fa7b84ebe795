"""The runtime's two resizes inside a graph, so that it takes a camera's frames as they come.

TensorRT refuses an antialiased Resize, so each pixel is a sum of gathered neighbours, in the runtime's own
fixed-point numbers. That gives the same bytes, which an INT8 network needs to give the same labels. It also
keeps fp16 and TF32 out of the resize, and needs no fp32 matrix product, which tensorrt_rtx lacks on Turing.
"""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from urma.data import resample
from urma.data.images import Size, resize_frame
from urma.export.nodes import constant, named_node, operands
from urma.runtime.info import LABELS

_STRIP = 64  # the most rows that are transposed at once, so that they stay in a CPU's cache

Pass = Callable[[ir.Value, int, int], ir.Value]  # resizes the middle one of three axes, from and to a length


def with_camera(model: onnx.ModelProto, size: Size, camera: Size, resize: str) -> onnx.ModelProto:
    """A copy of a graph that works at `size`, whose input and outputs have the camera's size."""
    edited = ir.from_proto(model)
    _resize_frames(edited.graph, size, camera, resize)
    _resize_outputs(edited.graph, size, camera)
    edited.graph.sort()
    return ir.to_proto(edited)


class _Nodes:
    """Adds nodes to a graph. An input that is an array becomes a constant."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        self._graph, self._names = graph, (f"{prefix}.{number}" for number in itertools.count())

    def __call__(self, operator: str, *inputs: ir.Value | ArrayLike, **attributes: Any) -> ir.Value:
        values = [
            one if isinstance(one, ir.Value) else constant(self._graph, next(self._names), one)
            for one in inputs
        ]
        self._graph.append(node := named_node(operator, values, next(self._names), **attributes))
        return node.outputs[0]

    def reshape(self, value: ir.Value, *sides: int) -> ir.Value:
        return self("Reshape", value, np.array(sides, np.int64))


def _resize_frames(graph: ir.Graph, size: Size, camera: Size, resize: str) -> None:
    (image,), add = graph.inputs, _Nodes(graph, "camera.in")
    readers = list(image.uses())
    # TensorRT casts uint8 only by way of float.
    pixels = add("Cast", add("Cast", image, to=int(ir.DataType.FLOAT)), to=int(ir.DataType.INT32))
    sizes = camera, _between_passes(camera, size, resize), size
    pixels = _resized(add, pixels, sizes, 3, partial(_weighted_sums, add, resize))
    pixels = add.reshape(pixels, -1, size.height, size.width, 3)
    for node, index in readers:
        node.replace_input_with(index, pixels)
    assert image.shape is not None
    image.shape = ir.Shape([image.shape[0], camera.height, camera.width, 3])


def _resize_outputs(graph: ir.Graph, size: Size, camera: Size) -> None:
    add, sizes = _Nodes(graph, "camera.out"), (size, Size(camera.width, size.height), camera)
    for index, output in enumerate(list(graph.outputs)):
        name, last = str(output.name), output.producer()
        assert last is not None and output.shape is not None
        sides = [*output.shape.dims[:-2], camera.height, camera.width]
        shape = [side if isinstance(side, int) else -1 for side in sides]  # a dynamic batch
        maps = operands(last)[0] if name == LABELS else output  # before the cast: TensorRT gathers no uint8
        maps = add.reshape(_resized(add, maps, sizes, 1, partial(_nearest, add)), *shape)
        if name == LABELS:
            maps = add("Cast", maps, to=int(ir.DataType.UINT8))
        output.name = f"camera.network.{name}"
        maps.name, maps.type, maps.shape = name, output.type, ir.Shape(sides)
        graph.outputs[index] = maps
        if name == LABELS:
            graph.remove(last, safe=True)


def _between_passes(source: Size, target: Size, resize: str) -> Size:
    """Each pass rounds, so their order matters. For some shapes it depends on Pillow's release."""
    noise = np.random.default_rng(0).integers(0, 256, (source.height, source.width, 3), np.uint8)
    between = Size(target.width, source.height)
    in_turn = resize_frame(resize_frame(noise, between, resize), target, resize)
    width_first = np.array_equal(in_turn, resize_frame(noise, target, resize))
    return between if width_first else Size(source.width, target.height)


def _resized(add: _Nodes, images: ir.Value, sizes: tuple[Size, ...], channels: int, one: Pass) -> ir.Value:
    """Channels-last images through `sizes`, each of which differs from the one before in a side at most.

    CPUs gather whole rows quickly and single pixels slowly, so columns are turned into rows for their pass.
    """
    for (width, height), target in itertools.pairwise(sizes):
        if target.height != height:
            images = one(add.reshape(images, -1, height, width * channels), height, target.height)
        elif target.width != width:
            rows = next((rows for rows in range(_STRIP, _STRIP // 8, -1) if height % rows == 0), height)
            turned = add("Transpose", add.reshape(images, -1, rows, width * channels), perm=[0, 2, 1])
            turned = one(add.reshape(turned, -1, width, channels * rows), width, target.width)
            images = add("Transpose", add.reshape(turned, -1, target.width * channels, rows), perm=[0, 2, 1])
    return images


def _weighted_sums(add: _Nodes, resize: str, rows: ir.Value, source: int, target: int) -> ir.Value:
    firsts, *taps = resample.weights(source, target, resize).T.copy()
    terms = (
        add("Mul", add("Gather", rows, firsts + offset, axis=1), weights[:, np.newaxis])
        for offset, weights in enumerate(taps)
    )
    one = np.int32(2**resample.BITS)
    levels = add("Div", add("Add", reduce(partial(add, "Add"), terms), np.int32(one // 2)), one)
    if resize == "bicubic":  # it overshoots, and ONNX Runtime's CUDA provider has no Clip for int32
        levels = add("Min", add("Max", levels, np.int32(0)), np.int32(255))
    return levels


def _nearest(add: _Nodes, rows: ir.Value, source: int, target: int) -> ir.Value:
    return add("Gather", rows, resample.picks(source, target)[:, 0].copy(), axis=1)
