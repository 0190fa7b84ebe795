"""A network as a vendor would export it: alone, at a fixed size, giving logits or labels."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from urma.adapt.models.model import load_model
from urma.adapt.models.model_file import ModelFile, write_model_file
from urma.data.images import Size

FORMS = "logits", "labels"


class _Labels(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)


def plain_export(model_file: Path, form: str, size: Size, work: Path) -> Path:
    """The ONNX file's own model file."""
    model = load_model(model_file)
    if not (path := work / "plain" / f"{model.name}-{size}-{form}.toml").exists():
        network = nn.Sequential(model.network, *[_Labels()] * (form == "labels")).eval()
        example, graph = torch.zeros(1, 3, size.height, size.width), path.with_suffix(".onnx")
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the exporter that most such files came from
            torch.onnx.export(network, (example,), graph, dynamo=False)
        classes = list(model.classes.names)
        write_model_file(ModelFile(path, "", classes, weights=graph.name, input=model.file.input))
    return path
