"""What urma sees in a model, for `urma inspect`."""

import math
from dataclasses import asdict
from typing import Any

from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model, norms
from urma.adapt.models.onnx_graph import read_proto
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.data.images import Size
from urma.errors import InputError
from urma.system.files import StrPath

_QUICK = Size(256, 128)


def describe_model(
    model: StrPath, family: str | None = None, classes: StrPath | None = None
) -> dict[str, Any]:
    """A JSON-ready description. A model that does not load raises, and one that loads has `problems`.

    `weights` and `batch_norm` are counts, of numbers and of layers. `problems` holds sentences.
    """
    loaded = load_model(model, family=family, classes=classes)
    problems = loaded.file.doubts()
    try:
        fit(loaded, _QUICK, exact=False)
    except InputError as error:
        problems.append(str(error))
    described = {
        "model": str(model),
        "network": loaded.name,
        "weights": sum(weight.numel() for weight in loaded.parameters()),
        "head": loaded.file.head,
        "classes": list(loaded.classes.names),
        "size": loaded.size and str(loaded.size),
        "preprocessing": {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in asdict(loaded.file.input).items()
            if value is not None
        },
        "batch_norm": len(norms(loaded)),
    }
    if isinstance(loaded.network, OnnxNetwork):
        described |= _of_onnx(loaded.network)
    return described | {"problems": problems}


def _of_onnx(network: OnnxNetwork) -> dict[str, Any]:
    graph = read_proto(network.graph.path).graph
    return {
        "weights": sum(math.prod(tensor.dims) for tensor in graph.initializer),
        "batch_norm": sum(node.op_type == "BatchNormalization" for node in graph.node),
        "input": network.graph.describe(),
        "output": network.output.name,
        "gives": network.output.kind,
    }
