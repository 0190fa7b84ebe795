import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from torch import nn
from torch.nn import functional as F

from support.tiny import scene
from urma.data.images import Size, write_image
from urma.errors import CheckError
from urma.export.agreement import Limits
from urma.export.engine import build_engine
from urma.export.fp16 import nodes_at_risk
from urma.export.graph import build_graph
from urma.export.int8 import mixed_precision
from urma.export.int8.mixed_precision import to_mixed_int8
from urma.export.int8.quantisation import (
    CPU,
    TENSORRT,
    balanced_rounding,
    quantisable,
    to_int8,
    with_rest_in_fp16,
)
from urma.export.int8.sensitivity import MAX_TRIALS, rank_by_sensitivity
from urma.export.ranges import calibrate, measure_ranges
from urma.export.sessions import open_session
from urma.export.tail import with_cheap_tail
from urma.export.verification import Sample, compare, expect, in_memory
from urma.runtime import Segmenter
from urma.runtime.info import ModelInfo

SIZE = Size(64, 48)
INFO = ModelInfo(names=("road", "sky", "car"), colours=((0, 0, 0),) * 3, size=SIZE, precision="int8")
FRAMES, LABELS = zip(*(scene(np.random.default_rng(seed)) for seed in range(6)), strict=True)


class Mixed(nn.Module):
    """A residual block, a depthwise convolution and attention, with no BatchNorm."""

    def __init__(self):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.MaxPool2d(3, 2, 1)
        self.first, self.depthwise = nn.Conv2d(16, 16, 3, 1, 2, 2), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
        self.mix, self.norm = nn.Conv2d(16, 16, 1), nn.LayerNorm(16)
        self.qkv, self.out, self.head = nn.Linear(16, 48), nn.Linear(16, 16), nn.Conv2d(16, 3, 1)
        self.register_buffer("mean", torch.tensor([120.0, 110, 100]).view(1, 3, 1, 1))

    def forward(self, pixels):
        x = self.pool(F.relu(self.stem((pixels - self.mean) / 64)))
        x = self.mix(F.relu(x + self.depthwise(F.relu6(self.first(x)))))
        tokens = x.flatten(2).transpose(1, 2)
        attended = F.scaled_dot_product_attention(*self.qkv(self.norm(tokens))[:, None].chunk(3, -1))
        tokens = tokens + self.out(F.gelu(attended[:, 0]))
        scores = self.head(tokens.transpose(1, 2).reshape(x.shape))
        return F.interpolate(scores, pixels.shape[-2:], mode="bilinear")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("frames") / "frame.png" for _ in FRAMES]
    for path, frame in zip(paths, FRAMES, strict=True):
        write_image(path, frame)
    return Sample(paths, SIZE, "bilinear")


@pytest.fixture(scope="module")
def mixed(sample):
    """torch's labels, and the graph in each form."""
    torch.manual_seed(0)
    net = Mixed()
    pixels = torch.from_numpy(np.stack(FRAMES[:2])).permute(0, 3, 1, 2).float()
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(25):
        optimiser.zero_grad()
        F.cross_entropy(net(pixels), torch.from_numpy(np.stack(LABELS[:2])).long()).backward()
        optimiser.step()
    graph = build_graph(net, SIZE)
    calibration = calibrate(graph, FRAMES[::2])
    layers = {node.name for node in quantisable(graph, calibration.ranges)}
    at_risk = nodes_at_risk(graph, measure_ranges(graph, FRAMES))
    forms = {
        CPU: to_int8(with_cheap_tail(graph, INFO), calibration, CPU, layers),
        TENSORRT: with_rest_in_fp16(to_int8(graph, calibration, TENSORRT, layers), at_risk),
    }
    return expect(net, sample, INFO), forms


def stored(graph, suffix):
    return [numpy_helper.to_array(one) for one in graph.graph.initializer if one.name.endswith(suffix)]


@pytest.mark.parametrize("form", [CPU, TENSORRT], ids=["cpu", "tensorrt"])
def test_both_forms_are_valid_and_give_torchs_labels(mixed, form):
    expected, forms = mixed
    onnx.checker.check_model(forms[form], full_check=True)
    assert len(stored(forms[form], "weight.steps")) == 7
    found = compare(in_memory(forms[form], integers=form is CPU), expected, INFO, "")
    assert found.matrix.diagonal().min() > 500
    assert found.matrix.trace() / found.matrix.sum() > 0.99


def test_cpu_form_cannot_saturate_without_vnni(mixed):
    largest = max(np.abs(steps.astype(int)).max() for steps in stored(mixed[1][CPU], "weight.steps"))
    assert largest == 64 and 2 * 255 * largest <= np.iinfo(np.int16).max


def test_onnx_runtime_really_computes_the_cpu_form_in_integers(mixed, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(mixed[1][CPU].SerializeToString(), options, ["CPUExecutionProvider"])
    graph = onnx.load(tmp_path / "fused.onnx").graph
    operators = [node.op_type for node in graph.node]
    assert (operators.count("QLinearConv"), operators.count("QLinearAdd")) == (5, 1)
    assert sum(map(operators.count, ("MatMulIntegerToFloat", "QGemm"))) == 2


def test_openvino_gives_torchs_labels_from_the_cpu_form(mixed, tmp_path):
    from importlib.util import find_spec

    if not find_spec("openvino"):
        pytest.skip("needs urma[openvino]")
    expected, forms = mixed
    onnx.save(forms[CPU], tmp_path / "int8.onnx")
    with Segmenter(tmp_path / "int8.onnx", backend="openvino") as segmenter:
        assert (np.stack(list(map(segmenter, FRAMES))) == expected.labels).mean() > 0.99


def test_tensorrt_form_is_symmetric_has_a_quantised_shortcut_and_builds(mixed, tmp_path):
    graph = mixed[1][TENSORRT]
    assert {(zero.dtype.name, bool(zero.any())) for zero in stored(graph, ".zero")} == {("int8", False)}
    assert TensorProto.INT32 not in {weight.data_type for weight in graph.graph.initializer}
    producers = {node.output[0]: node.op_type for node in graph.graph.node}
    residual = next(node for node in graph.graph.node if node.op_type == "Add")
    assert sorted(map(producers.get, residual.input)) == ["Conv", "DequantizeLinear"]
    pytest.importorskip("tensorrt_rtx", reason="TensorRT's builder comes with urma[rtx]")
    onnx.save(graph, tmp_path / "int8.onnx")
    build_engine(tmp_path / "int8.onnx", tmp_path / "int8.engine", INFO)
    assert (tmp_path / "int8.engine").stat().st_size


def layer_types(graph):
    """Each convolution's type, and the operators that feed it its input and weights."""
    graph = onnx.shape_inference.infer_shapes(graph).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    producers = {node.output[0]: node.op_type for node in graph.node}
    layers = (node for node in graph.node if node.op_type == "Conv")
    return [(types[node.output[0]], *map(producers.get, node.input[:2])) for node in layers]


def test_tensorrt_form_is_fp16_around_its_pairs_but_for_nodes_at_risk(mixed, fragile):
    pairs = "DequantizeLinear", "DequantizeLinear"
    assert set(layer_types(mixed[1][TENSORRT])) == {(TensorProto.FLOAT16, *pairs)}
    graph, calibration, _ = fragile
    layers = [node.name for node in quantisable(graph, calibration.ranges)]
    found = layer_types(with_rest_in_fp16(to_int8(graph, calibration, TENSORRT, layers[:-1]), [layers[2]]))
    assert found[1:4] == [
        (kind, *pairs) for kind in (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.FLOAT16)
    ]
    assert found[-1][0] == TensorProto.FLOAT16


def test_rounding_errors_cancel_in_each_kernel():
    exact = np.random.default_rng(0).uniform(-60, 60, (8, 8, 3, 3)).astype(np.float32)
    errors = balanced_rounding(exact, 64) - exact
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() <= 0.5 < np.abs((np.rint(exact) - exact).sum((2, 3))).max()


def test_biases_make_up_for_rounded_weights_and_dead_channels_keep_theirs():
    torch.manual_seed(0)
    layer = nn.Conv2d(32, 4, 1, groups=2)
    layer.weight.data[0], layer.bias.data[0] = 0, 500
    graph = build_graph(nn.Sequential(nn.Conv2d(3, 32, 1), layer), SIZE)
    calibration = calibrate(graph, FRAMES)
    node = quantisable(graph, calibration.ranges)[1]
    means = calibration.means[node.input[0]].reshape(2, 16).repeat(2, 0)
    int8 = to_int8(graph, calibration, CPU, {node.name})
    (weights,), (step,), (bias,), (unit,) = (
        stored(int8, suffix) for suffix in ("weight.steps", "weight.scale", "bias.steps", "bias.scale")
    )
    exact = (layer.weight.detach().numpy()[..., 0, 0] * means).sum(1) + layer.bias.detach().numpy()
    assert (weights[..., 0, 0] * means).sum(1) * step + bias * unit == pytest.approx(exact, abs=0.005)
    assert open_session(int8).run(None, {"image": FRAMES[0][None]})[0].shape == (1, 48, 64)


@pytest.fixture(scope="module")
def fragile(sample):
    """Eight layers. Between 4 and 5, the one channel that finds cars is 2,000 times fainter than the rest."""
    net = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(8)))
    faint = torch.tensor([1, 1, 1 / 2000])
    for index, layer in enumerate(net):
        layer.weight.data = torch.diag({4: faint, 5: 1 / faint}.get(index, torch.ones(3)))[..., None, None]
        layer.bias.data.zero_()
    net[0].weight.data = torch.tensor([[0, 0, 0], [0, 0, 1], [1, -1, 0]])[..., None, None] / 10
    net[0].bias.data = torch.tensor([5, -11.5, 0])
    graph = build_graph(net, SIZE)
    return graph, calibrate(graph, FRAMES), expect(net, sample, INFO)


@pytest.mark.parametrize("form", [CPU, TENSORRT], ids=["cpu", "tensorrt"])
def test_layers_that_lose_a_class_are_found_and_no_others_are_left_in_fp32(fragile, form):
    graph, calibration, expected = fragile
    every = to_int8(graph, calibration, form, {node.name for node in quantisable(graph, calibration.ranges)})
    lost = compare(in_memory(every, integers=form is CPU), expected, INFO, "").matrix
    assert lost[2].sum() > 1000 and lost[2, 2] == 0
    mixed_graph, kept, found = to_mixed_int8(graph, calibration, form, expected, INFO, "int8.onnx")
    # Only a CPU's layer rounds what it writes.
    assert sorted(name.split("/")[0] for name in kept) == (["4", "5"] if form is CPU else ["5"])
    assert all("car" in reason for reason in kept.values())
    assert found.matrix[2, 2] > 0.99 * lost[2].sum()
    assert len(stored(mixed_graph, "weight.steps")) == 8 - len(kept)


def test_network_that_needs_every_layer_in_fp32_is_refused(fragile, monkeypatch):
    graph, calibration, expected = fragile
    monkeypatch.setattr(mixed_precision, "_LIMITS", Limits(pixels=100.1, class_iou=0))
    with pytest.raises(CheckError, match="without --int8"):
        to_mixed_int8(graph, calibration, CPU, expected, INFO, "int8.onnx")


def test_culprits_among_many_layers_cost_few_trials():
    layers, trials = [str(number) for number in range(256)], []

    def damage(group):
        trials.append(group)
        return 0.001 * len(group) + 5 * ("77" in group) + 3 * ("200" in group)

    ranked = rank_by_sensitivity(layers, damage)
    assert (next(ranked), len(trials)) == ("77", 16)
    assert next(ranked) == "200"
    assert sorted(["77", "200", *ranked]) == sorted(layers)
    assert len(trials) == MAX_TRIALS
