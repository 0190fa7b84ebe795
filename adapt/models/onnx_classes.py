"""What an ONNX file tells of its classes: all about them if urma exported it, and else perhaps a count."""

import json
from typing import NamedTuple

import torch

from urma.adapt.models.onnx_graph import Graph, read_proto
from urma.data.classes import MAX_CLASSES, Classes
from urma.data.images import RESIZES, Size, parse_size
from urma.errors import InputError, first_line
from urma.system.files import check_format

_FORMAT = 1  # of the metadata that runtime/info.py writes


class OwnExport(NamedTuple):
    classes: Classes
    size: Size
    resize: str


def own_export(graph: Graph) -> OwnExport | None:
    if "urma.format" not in (metadata := graph.metadata):
        return None
    try:
        version = int(metadata["urma.format"])
        names, colours = (json.loads(metadata[key]) for key in ("urma.classes", "urma.colours"))
        named = {str(name): (*bytes(colour),) for name, colour in zip(names, colours, strict=True)}
        classes = Classes(tuple(named), tuple((r, g, b) for r, g, b in named.values()), (*range(len(named)),))
        found = OwnExport(classes, parse_size(metadata["urma.size"]), metadata["urma.resize"])
        RESIZES[found.resize]
    except (KeyError, TypeError, ValueError, InputError) as error:
        raise InputError(
            f"The metadata in {graph.path} is damaged ({first_line(error)}). Export the model again."
        ) from None
    check_format(version, _FORMAT, graph.path)
    return found


def count_before_argmax(graph: Graph, size: Size) -> int | None:
    """How many scores the file's only ArgMax chooses among."""
    nodes = [node for node in read_proto(graph.path).graph.node if node.op_type == "ArgMax"]
    if len(nodes) != 1:
        return None
    name, axis = nodes[0].input[0], next((each.i for each in nodes[0].attribute if each.name == "axis"), 0)
    [scores] = Graph(graph.path, [name]).run(torch.zeros(1, 3, size.height, size.width), [name])
    count = scores.shape[axis or 1]  # a frame's own first axis comes after the frames'
    return count if 2 <= count <= MAX_CLASSES + 1 else None
