import json
import logging
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.tiny import adapted_run, scene
from urma.adapt import adapt
from urma.adapt.models.model import as_pixels, load_model
from urma.cli import main
from urma.cli.export import show
from urma.data.images import read_frame, write_image
from urma.errors import CheckError, InputError, UsageError
from urma.export import check_exportable, engine, export, staging
from urma.runs.folder import open_run
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.cuda import Gpu
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import find_gpu, installed
from urma.system.files import sha256

needs_rtx = pytest.mark.skipif("tensorrt_rtx" not in installed(), reason="engines here need urma[rtx]")

NETWORK = """
import torch
from torch import nn
from torch.nn import functional as F

class Odd(nn.Module):
    def forward(self, x):
        return {expression}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.odd, self.head = Odd(), nn.Conv2d(3, 3, 1)

    def forward(self, x):
        return self.head(self.odd(x))
"""
MODEL = """
build = "net.py:Net"
weights = "net.safetensors"
head = "head"
classes = "classes.csv"
[input]
channels = "bgr"
scale = 255
mean = [0.4, 0.5, 0.6]
std = [0.2, 0.3, 0.25]
"""


def odd_model(folder, expression):
    """A model file whose network gives `expression` of its input as logits."""
    (folder / "net.py").write_text(NETWORK.format(expression=expression))
    (folder / "classes.csv").write_text("id,name\n0,road\n1,sky\n2,car\n")
    weights = {"head.weight": torch.eye(3)[..., None, None], "head.bias": torch.zeros(3)}
    save_file(weights, folder / "net.safetensors")
    (folder / "model.toml").write_text(MODEL)
    return folder / "model.toml"


def odd_run(folder, expression):
    for index, frame in enumerate(np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)):
        write_image(folder / "images" / f"{index}.png", frame)
    model = odd_model(folder, expression)
    return adapt(model, images=folder / "images", size="64x48", method="urma", steps=0, out=folder / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def recorded(run):
    """export.json's files, once it is seen to describe just what is on the disk."""
    files = {
        file["name"]: file for file in json.loads((run.export_folder / "export.json").read_text())["files"]
    }
    on_disk = {path.name: sha256(path) for path in run.export_folder.iterdir() if path.suffix != ".json"}
    assert {name: file["sha256"] for name, file in files.items()} == on_disk
    return files


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    run = adapted_run(folder)
    shutil.rmtree(folder / "data")  # export needs no data, least of all labels
    return export(run, fp16=True)


@pytest.fixture
def run(exported, tmp_path):
    """A moved copy of a run that was exported with fp16."""
    return open_run(shutil.copytree(exported.run.folder, tmp_path / "my [run]"))


@pytest.fixture
def no_tensorrt(monkeypatch):
    monkeypatch.setattr(engine, "installed", list)


@pytest.mark.parametrize(("name", "precision"), [("model.onnx", "fp32"), ("model.fp16.onnx", "fp16")])
def test_plain_onnx_runtime_gives_the_adapted_models_labels(exported, name, precision):
    path, model = exported.folder / name, load_model(exported.run, "adapted")
    frame = read_frame(exported.run.sample()[0])
    (labels,) = onnxruntime.InferenceSession(path).run(["labels"], {"image": frame[None]})
    assert len(np.unique(labels)) == 3
    assert (labels[0] == model.segment(frame, exported.size)).mean() > 0.998
    with Segmenter(path) as segmenter:
        info = segmenter.info
    assert (info.names, info.colours) == (model.classes.names, model.classes.colours)
    assert (info.precision, info.model, info.origin["city"]) == (precision, "adapted", "tinytown")
    assert str(exported.run.folder.parent).encode() not in path.read_bytes()


def test_stripped_network_has_the_source_networks_weight_count(exported):
    source = load_model(exported.run, "source").network
    assert any(key.startswith("auxiliary.") for key in load_file(exported.run.adapted_weights))
    assert exported.weights == sum(weight.numel() for weight in source.parameters())
    kernels = sum(weight.numel() for weight in source.parameters() if weight.ndim == 4)
    graph = onnx.load(exported.folder / "model.onnx").graph
    shapes = {weight.name: weight.dims for weight in graph.initializer}
    assert sum(np.prod(shapes[node.input[1]]) for node in graph.node if node.op_type == "Conv") == kernels
    assert "BatchNormalization" not in {node.op_type for node in graph.node}


def test_record_holds_each_check_by_class(exported):
    assert json.loads((exported.folder / "export.json").read_text())["format"] == 1
    agreement = recorded(exported.run)["model.fp16.onnx"]["agreement"]
    assert agreement["frames"] == len(exported.run.sample())
    assert agreement["pixels"] >= agreement["limits"]["pixels"] == 99.5
    assert tuple(agreement["iou"]) == load_model(exported.run).classes.names


@needs_rtx
def test_engine_has_its_record_and_is_checked_only_where_it_can_run(exported):
    file = exported.files[-1]
    record = read_record(exported.folder / "model.fp16.engine")
    assert (file.name, record.info.precision, record.info.size) == ("model.fp16.engine", "fp16", (64, 48))
    if find_gpu() is None:
        assert (record.builder, file.agreement) == ("tensorrt_rtx", None)
        assert file.unchecked and ".export-" not in file.unchecked


@pytest.mark.skipif(find_gpu() is None or not installed(), reason="needs an NVIDIA GPU and TensorRT")
def test_engine_agrees_with_torch_on_a_real_gpu(exported):
    assert exported.files[-1].agreement.backend == "tensorrt"


@needs_rtx
def test_exporting_again_adds_files_and_keeps_those_still_true(run):
    before = recorded(run)
    assert [file.name for file in export(run).files] == ["model.onnx", "model.engine"]
    after = recorded(run)
    assert after.pop("model.engine")["source_sha256"] == before["model.onnx"]["sha256"]
    assert after == before


@needs_rtx
def test_new_size_remakes_the_earlier_files_too(run):
    export(run, size="45x31")
    assert len(recorded(run)) == 4
    assert read_record(run.export_folder / "model.fp16.engine").info.size == (45, 31)
    with Segmenter(run.export_folder / "model.fp16.onnx") as segmenter:
        assert segmenter.info.size == (45, 31)


@needs_rtx
def test_without_tensorrt_a_stale_engine_is_removed_and_the_output_says_what_to_install(
    run, no_tensorrt, capsys
):
    assert main(["export", str(run.folder), "--size", "32x32"]) == 0
    assert {path.name for path in run.export_folder.iterdir()} == {*recorded(run), "export.json"}
    assert set(recorded(run)) == {"model.onnx", "model.fp16.onnx"}
    output = capsys.readouterr().out
    for words in ("urma[gpu]", "urma[rtx]", "Removed model.fp16.engine"):
        assert words in output


@needs_rtx
def test_an_engine_that_cannot_be_built_leaves_the_onnx_files_and_the_builders_reason(
    run, monkeypatch, capsys
):
    monkeypatch.setattr(engine, "installed", lambda: ["tensorrt_rtx"])
    monkeypatch.setattr(engine, "find_gpu", lambda: Gpu("RTX 2080", "7.5"))
    assert main(["export", str(run.folder), "--size", "32x32"]) == 0
    assert set(recorded(run)) == {"model.onnx", "model.fp16.onnx", "model.fp16.engine"}
    output = " ".join(capsys.readouterr().out.split())
    assert re.search(r"Not every engine was built.*model\.engine for RTX 2080.*FP32 GEMM", output)
    assert "memory" not in output


def test_damaged_record_is_rebuilt_and_a_newer_one_is_refused(run, no_tensorrt):
    (run.export_folder / "export.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade urma"):
        export(run)
    (run.export_folder / "export.json").write_text("{")
    export(run)
    assert set(recorded(run)) == {"model.onnx", "model.fp16.onnx"}


def test_wrong_fp16_graph_fails_the_export_and_harms_nothing(run, monkeypatch):
    def broken(graph, keep):
        copy = onnx.load_from_string(graph.SerializeToString())
        next(node for node in copy.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
        return copy

    monkeypatch.setattr(staging, "to_fp16", broken)
    before, entries = contents(run.folder), set(run.folder.iterdir())
    with pytest.raises(CheckError, match=r"model.fp16.onnx differs from torch.*without --fp16"):
        export(run, fp16=True, size="32x32")
    assert (contents(run.folder), set(run.folder.iterdir())) == (before, entries)


def test_network_that_acts_differently_when_traced_fails(tmp_path):
    run = odd_run(tmp_path, "-x if torch.compiler.is_exporting() else x")
    with pytest.raises(CheckError, match=r"model.onnx differs from torch on 2 frames: 0.00% of pixels"):
        export(run)
    assert not run.export_folder.exists()


def test_network_that_gives_nan_does_not_pass_by_agreeing_with_itself(tmp_path):
    run = odd_run(tmp_path, "x + (x[:, :1] + 1.9999).sqrt()")  # on pixels with no blue, and not on noise
    with pytest.raises(CheckError, match="NaN"):
        export(run)


def tied_below(green):
    """Where green is darker than this, the second class leads by less than fp16 can hold."""
    return f"torch.where(x[:, 1:2] < {green}, torch.tensor([1, 1.0002, 1]).view(1, 3, 1, 1), x)"


def test_fp16_is_not_blamed_for_near_ties_and_the_output_says_so(tmp_path, no_tensorrt, capsys):
    show(exported := export(odd_run(tmp_path, tied_below(-1.5)), fp16=True))
    agreement, output = exported.files[1].agreement, capsys.readouterr().out
    assert agreement.pixels < agreement.limits.pixels <= agreement.clear_pixels
    assert agreement.iou["sky"] < agreement.limits.class_iou
    assert re.search(r"sky \(IoU [\d.]+\) does not count: .* in near ties", output)
    assert "worst class sky" not in output


def test_fp16_that_loses_most_of_a_class_to_rounding_fails(tmp_path):
    with pytest.raises(CheckError, match="more digits than fp16"):
        export(odd_run(tmp_path, tied_below(1)), fp16=True)


def test_overflowing_layer_is_kept_in_fp32_and_reported(tmp_path):
    run = odd_run(tmp_path, "(x * 300) ** 3 / 1e7")
    export(run, fp16=True)
    kept = recorded(run)["model.fp16.onnx"]["kept_in_fp32"]
    assert [name.split("_")[0] for name in kept] == ["odd/Pow", "odd/Div"]


@needs_rtx
def test_layer_that_only_tensorrt_refuses_is_named_and_onnx_is_still_written(tmp_path, caplog):
    run = odd_run(tmp_path, "F.interpolate(x, scale_factor=2, mode='bilinear', antialias=True)")
    with caplog.at_level(logging.WARNING, "urma"):
        check_exportable(run, "64x48")
    assert "odd/Resize" in caplog.text
    assert "odd/Resize" in export(run).no_engine
    assert set(recorded(run)) == {"model.onnx"}


def test_preflight_names_the_users_layer_and_operator(tmp_path):
    model = odd_model(tmp_path, "x - torch.kthvalue(x, 2, dim=1, keepdim=True).values")
    with pytest.raises(InputError, match=r"layer 'odd' \(Odd\) uses the operator aten.kthvalue"):
        check_exportable(model, "64x48")


def test_command_prints_only_its_own_lines_and_ends_with_what_to_type(run):
    before = recorded(run)["model.fp16.onnx"]
    command = [sys.executable, "-m", "urma.cli", "export", run.folder.name, "--fp16"]
    done = subprocess.run(command, cwd=run.folder.parent, capture_output=True, text=True, check=True)
    stages = "Exporting ", "Labelling ", "Checking ", "Measuring ", "Building "
    assert [line for line in done.stderr.splitlines() if not line.startswith(stages)] == []
    assert "Wrote to my [run]/export (64x48" in done.stdout
    assert done.stdout.splitlines()[-1] == "Next: urma bench 'my [run]' --city tinytown"
    assert recorded(run)["model.fp16.onnx"] == before  # another process writes the same bytes


@pytest.fixture(scope="module")
def flexible(exported, tmp_path_factory):
    """A run that was exported with every option at once."""
    folder = tmp_path_factory.mktemp("flexible")
    run = shutil.copytree(exported.run.folder, folder / "run")
    options = "--fp16 --int8 --batch-size 3 --min-size 33x20 --max-size 100x64 --confidence --probabilities"
    assert main(["export", str(run), *options.split(), "--triton", str(folder / "models")]) == 0
    return open_run(run)


@pytest.mark.parametrize("stem", ["model", "model.fp16", "model.int8", "model.int8-trt"])
def test_every_file_has_the_batch_sizes_and_outputs_that_were_asked_for(flexible, stem):
    session = onnxruntime.InferenceSession(flexible.export_folder / f"{stem}.onnx")
    assert [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("image", "tensor(uint8)", [3, "height", "width", 3]),
        ("labels", "tensor(uint8)", [3, "height", "width"]),
        ("confidence", "tensor(float)", [3, "height", "width"]),
        ("probabilities", "tensor(float)", [3, 3, "height", "width"]),
    ]
    frames = [scene(np.random.default_rng(seed), (77, 51))[0] for seed in range(3)]  # a size never checked
    labels, confidence, probabilities = session.run(None, {"image": np.stack(frames)})
    with torch.no_grad():
        expected = load_model(flexible)(as_pixels(frames)).softmax(1).numpy()
    assert np.abs(probabilities - expected).mean() < (0.005 if "int8" in stem else 0.0005)
    assert (labels == expected.argmax(1)).mean() > 0.99
    assert (confidence == probabilities.max(1)).all()
    agreement = recorded(flexible)[f"{stem}.onnx"]["agreement"]
    assert list(agreement["other_sizes"]) == ["33x20", "100x64", "49x35", "83x57"]
    assert agreement["confidence_error"] <= agreement["limits"]["confidence"]
    assert (agreement["clear_iou"] is not None) == (stem != "model")


@needs_rtx
def test_engines_are_built_for_the_range_of_sizes(flexible):
    assert {name for name in recorded(flexible) if name.endswith(".engine")} == {
        "model.fp16.engine",
        "model.int8-trt.engine",
    }
    info = read_record(flexible.export_folder / "model.int8-trt.engine").info
    assert (info.precision, info.batch, info.size_range) == ("int8", 3, ((33, 20), (64, 48), (100, 64)))


def test_triton_repository_holds_the_exported_files(flexible):
    served = flexible.folder.parent / "models" / "model_int8_onnx" / "1" / "model.onnx"
    assert sha256(served) == recorded(flexible)["model.int8.onnx"]["sha256"]


@needs_rtx
def test_command_builds_the_engine_of_a_bare_file_without_torch(flexible, tmp_path):
    shutil.copy(flexible.export_folder / "model.onnx", tmp_path)
    (tmp_path / "urma.toml").write_text("fp16 = true")
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None); from urma.cli import main; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", code, "export", "model.onnx"], cwd=tmp_path, check=True)
    assert read_record(tmp_path / "model.engine").info.dynamic


def test_options_that_cannot_apply_to_a_bare_file_are_refused(exported, capsys):
    assert main(["export", str(exported.folder / "model.onnx"), "--int8", "--batch-size", "2"]) == 2
    assert "--int8 and --batch-size" in capsys.readouterr().err


def test_earlier_int8_files_are_made_again_when_the_graph_changes(flexible, tmp_path, no_tensorrt):
    run = open_run(shutil.copytree(flexible.folder, tmp_path / "run"))
    export(run)
    files = recorded(run)
    assert len(files) == 4
    assert files["model.int8.onnx"]["source_sha256"] == files["model.onnx"]["sha256"]
    with Segmenter(run.export_folder / "model.int8.onnx", backend="onnxruntime") as segmenter:
        assert (segmenter.info.batch, segmenter.info.dynamic, segmenter.info.precision) == (1, False, "int8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "from 1 to 256"),
        ({"min_size": "80x80"}, "outside the range"),
        ({"batch_size": 256, "size": "4096x4096"}, "smaller --batch-size"),
    ],
)
def test_impossible_shapes_are_refused(exported, options, words):
    with pytest.raises(UsageError, match=words):
        export(exported.run, **options)


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("F.pixel_shuffle(F.pixel_unshuffle(x, 2), 2)", InputError, "fails on a 49x37 frame"),
        ("x * 1.0 if x.shape[-1] > 40 else -x", CheckError, "right at 64x48 but not at 32x24"),
        ("x + x[..., 70, None] if x.shape[-1] > 70 else x", InputError, "traced at 97x73, fails at 64x48"),
        ("x * len(x.unbind(-1))", InputError, "fixed number"),
    ],
)
def test_network_that_depends_on_the_size_is_not_exported_as_dynamic(tmp_path, expression, error, words):
    run = odd_run(tmp_path, expression)
    with pytest.raises(error, match=words):
        export(run, dynamic=True)
    assert not run.export_folder.exists()


def test_wrong_confidences_fail_though_the_labels_are_right(tmp_path):
    run = odd_run(tmp_path, "2 * x if torch.compiler.is_exporting() else x")
    with pytest.raises(CheckError, match=r"frames: confidences are [\d.]+ points off"):
        export(run, confidence=True)
