"""ONNX Runtime on a CPU hides overflow, so these tests run on onnx's evaluator, which really uses fp16."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

from urma.data.images import Size
from urma.export.engine import build_engine
from urma.export.fp16 import LARGEST, nodes_at_risk, to_fp16
from urma.export.graph import build_graph
from urma.export.ranges import measure_ranges
from urma.runtime.info import ModelInfo

SIZE = Size(20, 16)
FRAMES = np.random.default_rng(0).integers(0, 256, (3, 16, 20, 3), np.uint8)


def scaled(*gains):
    """Labels each pixel by its brightest channel, through convolutions that only multiply by these gains."""
    convolutions = [nn.Conv2d(3, 3, 1, bias=False) for _ in gains]
    for convolution, gain in zip(convolutions, gains, strict=True):
        convolution.weight.data = gain * torch.eye(3)[..., None, None]
    return nn.Sequential(*convolutions)


def labels(graph):
    with np.errstate(all="ignore"):
        evaluator = ReferenceEvaluator(graph)
        return np.concatenate([evaluator.run(None, {"image": frame[None]})[0] for frame in FRAMES])


def convolution_types(graph):
    weights = {weight.name: weight.data_type for weight in graph.graph.initializer}
    convolutions = [node for node in graph.graph.node if node.op_type == "Conv"]
    return [16 if weights[node.input[1]] == onnx.TensorProto.FLOAT16 else 32 for node in convolutions]


def assert_deployable(graph, folder):
    onnx.checker.check_model(graph, full_check=True)
    pytest.importorskip("tensorrt_rtx", reason="TensorRT's parser comes with urma[rtx]")
    onnx.save(graph, folder / "half.onnx")
    build_engine(folder / "half.onnx", folder / "half.engine", ModelInfo(size=SIZE))
    assert (folder / "half.engine").stat().st_size


@pytest.mark.parametrize(
    ("gains", "types"),
    [
        pytest.param((2, 1024, 1 / 2048, 0.5), [16, 32, 32, 16], id="activation overflows"),
        pytest.param((2**-13, 2**17, 1 / 16), [16, 32, 16], id="weight overflows"),
        pytest.param((16, 2**-26, 2**13, 4), [16, 32, 32, 16], id="weight underflows"),
    ],
)
def test_nodes_that_fp16_would_ruin_stay_in_fp32(gains, types, tmp_path):
    graph = build_graph(scaled(*gains), SIZE)
    expected = FRAMES.argmax(-1)
    assert (labels(to_fp16(graph, keep=())) == expected).mean() < 0.7
    half = to_fp16(graph, nodes_at_risk(graph, measure_ranges(graph, FRAMES)))
    assert (labels(half) == expected).all()
    assert convolution_types(half) == types
    assert_deployable(half, tmp_path)


def test_ranges_cover_every_frame_and_weight_and_leave_a_margin():
    graph = build_graph(scaled(-100), SIZE)
    (convolution,) = (node for node in graph.graph.node if node.op_type == "Conv")
    dark, bright = np.full_like(FRAMES[0], 10), np.full_like(FRAMES[0], 200)
    assert nodes_at_risk(graph, measure_ranges(graph, [dark])) == {}
    ranges = measure_ranges(graph, iter([dark, bright, dark]))
    assert ranges[convolution.output[0]] == (-20_000, 0)
    assert ranges[convolution.input[1]] == (-100, 0)
    assert LARGEST < 20_000 < 65_504
    assert nodes_at_risk(graph, ranges)[convolution.name] == "reaches 2e+04"


class Truncating(nn.Module):
    def forward(self, pixels):
        return (pixels / 128).int().float()


def test_a_networks_own_casts_are_kept():
    graph = build_graph(Truncating(), SIZE)
    assert (labels(to_fp16(graph, keep=())) == (FRAMES // 128).argmax(-1)).all()


class Attention(nn.Module):
    """What transformers and pyramids hold: normalisation, softmax, masks, splits, pooling and resizes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.norm, self.qkv = nn.Conv2d(3, 16, 4, 4), nn.LayerNorm(16), nn.Linear(16, 48)
        self.group, self.late, self.head = nn.GroupNorm(2, 16), nn.BatchNorm2d(16), nn.Conv2d(16, 4, 1)

    def forward(self, pixels):
        features = self.embed(pixels / 127.5 - 1)
        tokens = features.flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.norm(tokens)).chunk(3, -1)
        scores = (q @ k.transpose(1, 2)).masked_fill(torch.eye(20, dtype=torch.bool), -1e9)
        features = F.gelu(tokens + scores.softmax(-1) @ v).transpose(1, 2).reshape(features.shape)
        features = self.late(self.group(features) + F.adaptive_avg_pool2d(features, 1))
        logits = F.interpolate(self.head(features), scale_factor=2)
        return F.interpolate(logits, pixels.shape[-2:], mode="bilinear")


def test_attention_network_converts_with_its_mask_and_normalisation_in_fp32(tmp_path):
    graph = build_graph(Attention(), SIZE)
    kept = nodes_at_risk(graph, measure_ranges(graph, FRAMES))
    operators = {node.op_type for node in graph.graph.node if node.name in kept}
    assert {"Where", "Softmax", "LayerNormalization", "InstanceNormalization"} <= operators
    half = to_fp16(graph, kept)
    assert convolution_types(half) == [16, 16]
    sessions = [onnxruntime.InferenceSession(model.SerializeToString()) for model in (graph, half)]
    full, lowered = (session.run(None, {"image": FRAMES[:1]})[0] for session in sessions)
    assert len(np.unique(full)) > 1
    assert (full == lowered).mean() > 0.99
    assert_deployable(half, tmp_path)
