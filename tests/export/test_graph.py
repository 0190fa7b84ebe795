from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from urma.data.images import Size
from urma.errors import InputError
from urma.export.graph import build_graph
from urma.export.preflight import check_loads

SIZE = Size(37, 23)


class Net(nn.Module):
    def __init__(self, align_corners=False):
        super().__init__()
        torch.manual_seed(0)
        self.align_corners = align_corners
        self.body = nn.Sequential(
            nn.Conv2d(3, 128, 3, 2, 1, bias=False),
            nn.BatchNorm2d(128, momentum=1),
            nn.ReLU(),
            nn.Conv2d(128, 256, 3, 2, 1),
            nn.BatchNorm2d(256, momentum=1),
            nn.ReLU(),
            nn.Conv2d(256, 4, 1),
        )
        self.body(torch.rand(2, 3, 16, 16))  # statistics that are no identity

    def forward(self, pixels):
        logits = self.body(pixels / 255)
        return F.interpolate(logits, pixels.shape[-2:], mode="bilinear", align_corners=self.align_corners)


@pytest.fixture(scope="module")
def graph():
    return build_graph(Net(), SIZE)


def signature(value):
    tensor = value.type.tensor_type
    return value.name, tensor.elem_type, [dim.dim_value for dim in tensor.shape.dim]


def test_graph_follows_the_contract(graph):
    onnx.checker.check_model(graph, full_check=True)
    assert graph.ir_version == 9
    assert [(entry.domain, entry.version) for entry in graph.opset_import] == [("", 18)]
    assert list(map(signature, graph.graph.input)) == [("image", onnx.TensorProto.UINT8, [1, 23, 37, 3])]
    assert list(map(signature, graph.graph.output)) == [("labels", onnx.TensorProto.UINT8, [1, 23, 37])]


def test_batch_normalisation_is_folded_into_the_convolutions(graph):
    operators = [node.op_type for node in graph.graph.node]
    assert operators[operators.index("Conv") :][:6] == ["Conv", "Relu", "Conv", "Relu", "Conv", "Resize"]


def test_graph_holds_no_path_and_no_source_line(graph):
    content = graph.SerializeToString()
    for private in (str(Path(__file__).parent), "test_graph", "site-packages", "self.body", "pkg.torch"):
        assert private.encode() not in content


def test_nodes_are_named_after_their_layers(graph):
    layers = [node.name.split("/")[0] for node in graph.graph.node if node.op_type == "Relu"]
    assert layers == ["body.2", "body.5"]


@pytest.mark.parametrize("align_corners", [False, True])
def test_labels_are_torchs_at_an_odd_size_and_nothing_is_printed(align_corners, capfd, recwarn):
    net = Net(align_corners)
    session = onnxruntime.InferenceSession(build_graph(net, SIZE).SerializeToString())
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    image = np.random.default_rng(0).integers(0, 256, (1, 23, 37, 3), np.uint8)
    expected = net(torch.from_numpy(image).permute(0, 3, 1, 2).float()).argmax(1).numpy()
    assert len(np.unique(expected)) > 2
    assert (session.run(None, {"image": image})[0] == expected).mean() > 0.998


class Median(nn.Module):
    def forward(self, x):
        return x - torch.kthvalue(x, 2, dim=1, keepdim=True).values


class Branching(nn.Module):
    def forward(self, x):
        return x if x.mean() > 0 else -x


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Median, "uses the operator aten.kthvalue"),
        (Branching, r"cannot be traced at test_graph.py, line \d+"),
    ],
)
def test_layer_that_cannot_be_exported_is_named(layer, cause, capfd):
    net = Net()
    net.body[2] = layer()
    with pytest.raises(InputError, match=rf"'body.2' \({layer.__name__}\) {cause}"):
        build_graph(net, SIZE)
    assert capfd.readouterr() == ("", "")


def test_operator_that_onnx_runtime_lacks_is_named():
    class Doubles(nn.Conv2d):
        def forward(self, x):
            return super().forward(x.double())

    with pytest.raises(InputError, match=r"ONNX Runtime refuses.*1/Conv"):
        check_loads(build_graph(nn.Sequential(nn.ReLU(), Doubles(3, 3, 1).double()), SIZE))


def test_weights_past_the_size_of_one_file_are_refused(monkeypatch):
    monkeypatch.setattr("urma.export.graph.MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(InputError, match="one ONNX file holds"):
        build_graph(Net(), SIZE)


def test_circular_padding_gets_the_opset_that_defines_it():
    graph = build_graph(torch.nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular"), Size(8, 8))
    onnx.checker.check_model(graph, full_check=True)
    assert [entry.version for entry in graph.opset_import] == [19]
