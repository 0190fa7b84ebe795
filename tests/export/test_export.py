import json
import logging
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.tiny import adapted_run, scene
from urma.adapt import adapt
from urma.adapt.models.model import as_pixels, load_model
from urma.benchmarks.entrants import enter
from urma.benchmarks.subject import open_subject
from urma.cli import main
from urma.cli.export import show
from urma.data.images import read_frame, write_image
from urma.errors import CheckError, InputError, UsageError
from urma.export import check_exportable, engine, export, ranges, staging, verification
from urma.runs.folder import open_run
from urma.runtime import Segmenter, drift
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import find_gpu, installed
from urma.runtime.cuda.driver import Gpu
from urma.runtime.onnx_metadata import read_info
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


def edited(run):
    run.model_file.write_text(run.model_file.read_text().replace("0.25", "0.26"))
    return run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def recorded(run):
    """export.json's files, once it is seen to describe just what is on the disk."""
    files = {
        file["name"]: file for file in json.loads((run.export_folder / "export.json").read_text())["files"]
    }
    on_disk = {path.name: sha256(path) for path in run.export_folder.glob("*.*") if path.suffix != ".json"}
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
def test_a_changed_model_file_remakes_the_earlier_files_too(run):
    before = recorded(run)
    export(edited(run))
    after = recorded(run)
    assert len(after) == 4
    assert all(after[name]["sha256"] != file["sha256"] for name, file in before.items())


@needs_rtx
def test_without_tensorrt_a_stale_engine_is_set_aside_and_the_output_says_what_to_install(
    run, no_tensorrt, capsys
):
    assert main(["export", str(edited(run).folder)]) == 0
    assert {path.name for path in run.export_folder.iterdir()} == {*recorded(run), "export.json", "earlier"}
    assert read_record(run.export_folder / "earlier/model.fp16.engine").info.precision == "fp16"
    assert set(recorded(run)) == {"model.onnx", "model.fp16.onnx"}
    output = capsys.readouterr().out
    for words in ("urma[gpu]", "urma[rtx]", "Moved model.fp16.engine"):
        assert words in output


@needs_rtx
def test_an_engine_that_cannot_be_built_leaves_the_onnx_files_and_the_builders_reason(
    run, monkeypatch, capsys
):
    monkeypatch.setattr(engine, "installed", lambda: ["tensorrt_rtx"])
    monkeypatch.setattr(engine, "find_gpu", lambda: Gpu("RTX 2080", "7.5"))
    assert main(["export", str(edited(run).folder)]) == 0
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
        export(run, fp16=True)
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
    run = shutil.copytree(exported.run.folder, folder / "run", ignore=shutil.ignore_patterns("export"))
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
    assert "--int8 and --batch " in capsys.readouterr().err


def test_earlier_int8_files_are_made_again_when_the_graph_changes(flexible, tmp_path, no_tensorrt):
    run = open_run(shutil.copytree(flexible.folder, tmp_path / "run"))
    before = recorded(run)
    export(edited(run))
    files = recorded(run)
    assert len(files) == 4 and files["model.int8.onnx"] != before["model.int8.onnx"]
    assert files["model.int8.onnx"]["source_sha256"] == files["model.onnx"]["sha256"]
    with Segmenter(run.export_folder / "model.int8.onnx", backend="onnxruntime") as segmenter:
        assert (segmenter.info.batch, segmenter.info.dynamic, segmenter.info.precision) == (3, True, "int8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "from 1 to 256"),
        ({"min_size": "80x80"}, "outside the range"),
        ({"batch_size": 256, "size": "4096x4096"}, "smaller --batch"),
        ({"batch_size": "some"}, "from 1 to 256, or dynamic"),
        ({"name": "street"}, "Pass --triton"),
        ({"name": "../street", "triton": "models"}, "cannot name a Triton model"),
    ],
)
def test_impossible_shapes_are_refused(exported, options, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        export(exported.run, out=tmp_path / "other", **options)
    assert not any(tmp_path.iterdir())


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


def test_a_second_export_keeps_the_first_ones_interface_and_files(flexible, tmp_path):
    run = open_run(shutil.copytree(flexible.folder, tmp_path / "run"))
    before = contents(run.export_folder)
    assert export(run, size="64x48", confidence=True).info.batch == 3
    after = contents(run.export_folder)
    assert [path.name for path in before if after[path] != before[path]] == ["export.json"]


@pytest.mark.parametrize(
    "option",
    ["--size 32x32", "--camera 128x96", "--batch dynamic", "--dynamic", "--max-size 99x99", "--confidence"],
)
def test_another_interface_is_refused_with_the_way_out(run, option, capsys):
    before = contents(run.export_folder)
    assert main(["export", str(run.folder), *option.split()]) == 2
    assert re.search(f"{option} would change .* --out DIR", capsys.readouterr().err)
    assert contents(run.export_folder) == before


def test_a_file_that_someone_edited_is_set_aside(run, no_tensorrt):
    with (run.export_folder / "model.onnx").open("ab") as file:
        file.write(b"\x32\x04mine")  # a doc string
    assert export(run).set_aside == ("model.onnx",)
    assert (run.export_folder / "earlier/model.onnx").read_bytes().endswith(b"mine")
    assert "model.fp16.engine" in recorded(run) or not installed()


@pytest.fixture(scope="module")
def beside(exported, tmp_path_factory):
    """A second export of that run, for a camera and with a dynamic batch."""
    folder = tmp_path_factory.mktemp("beside")
    options = {"camera": "80x60", "batch_size": "dynamic", "triton": folder / "models", "name": "street"}
    return export(exported.run, fp16=True, int8=True, out=folder / "camera", **options)


def test_a_dynamic_batch_takes_any_count_and_is_checked_at_several(beside):
    frames = np.stack([scene(np.random.default_rng(seed), (80, 60))[0] for seed in range(5)])
    for file in beside.files[:4]:
        session = onnxruntime.InferenceSession(beside.folder / file.name)
        assert [port.shape[0] for port in session.get_inputs() + session.get_outputs()] == ["batch"] * 2
        assert session.get_modelmeta().custom_metadata_map["urma.batch"] == "dynamic"
        alone = [session.run(None, {"image": frame[None]})[0][0] for frame in frames]
        assert np.array_equal(session.run(None, {"image": frames})[0], alone)
        assert list(file.agreement.other_batches) == ["3", "8"]
    assert beside.no_engine is None or not installed()
    assert [path.name for path in beside.triton.iterdir()] == ["street"]


def test_an_export_in_its_own_folder_runs_and_is_benched(beside):
    assert set(recorded(beside.run)) <= {"model.onnx", "model.fp16.onnx", "model.fp16.engine"}
    with Segmenter(beside.folder, device="cpu", precision="int8") as segmenter:
        assert segmenter.path == beside.folder / "model.int8.onnx"
    with ExitStack() as stack:
        entrants, _ = enter(open_subject(beside.folder), "onnxruntime", "cpu", 1, stack)
    assert sorted(one.info.precision for one in entrants) == ["fp16", "fp32", "int8"]


def test_no_file_names_a_folder_of_this_machine(beside):
    for content in contents(beside.folder.parent).values():
        assert str(beside.folder.parents[1]).encode() not in content


def test_out_is_refused_where_it_holds_other_things_or_other_weights(beside, run):
    with pytest.raises(InputError, match="neither an empty folder nor an export"):
        export(run, out=run.sample_folder)
    save_file({**load_file(run.adapted_weights), "other": torch.ones(1)}, run.adapted_weights)
    with pytest.raises(UsageError, match="other weights"):
        export(run, out=beside.folder)


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("x - x.mean(0) / 2 + 0.1", CheckError, "right on one frame but not in batches of 3"),
        ("torch.stack([one for one in x])", InputError, "Give --batch a number"),
    ],
)
def test_network_that_depends_on_the_batch_is_not_exported_with_a_dynamic_one(
    tmp_path, expression, error, words
):
    with pytest.raises(error, match=words):
        export(odd_run(tmp_path, expression), batch_size="dynamic")


def test_a_run_that_got_worse_is_exported_only_when_asked(run, no_tensorrt, capsys):
    shutil.rmtree(run.export_folder)
    run.update(verdict={"outcome": "worse", "text": "It lost the cars."})
    assert main(["export", str(run.folder)]) == 1
    assert re.search(r"It lost the cars.*--allow-worse", capsys.readouterr().err, re.DOTALL)
    assert not run.export_folder.exists()
    assert main(["export", str(run.folder), "--allow-worse"]) == 0


def test_a_run_that_kept_the_source_model_says_so(run, no_tensorrt):
    run.update(verdict={"outcome": "source"})
    export(run)
    assert {read_info(path).model for path in run.export_folder.glob("*.onnx")} == {"source"}
    assert json.loads((run.export_folder / "export.json").read_text())["model"] == "source"


def test_with_a_gpu_only_the_file_for_cpus_is_checked_on_the_cpu(run, no_tensorrt, monkeypatch):
    asked, sessions = {}, []

    def runner(path, backend, device, *rest, real=verification.open_runner):
        asked[path.name] = device
        return real(path, backend, "cpu", *rest)

    def session(graph, device, real=verification.open_session, **options):
        sessions.append((device, options))
        return real(graph, **options)

    for module in verification, ranges:
        monkeypatch.setattr(module, "check_device", lambda: "cuda")
        monkeypatch.setattr(module, "open_session", session)
    monkeypatch.setattr(verification, "open_runner", runner)
    devices = {file.name: file.agreement.device for file in export(run, fp16=True, int8=True).files}
    assert asked == {"model.onnx": "cuda", "model.fp16.onnx": "cuda", "model.int8.onnx": "cpu"}
    assert devices == {**asked, "model.int8-trt.onnx": "cuda"}
    assert all((device == "cpu") == options.get("integers", False) for device, options in sessions)


def test_the_top_of_urma_toml_gives_export_no_training_batch_and_no_run_folder(run, cwd, no_tensorrt):
    (cwd / "urma.toml").write_text('batch = 4\nout = "elsewhere"')
    assert main(["export", str(run.folder)]) == 0
    assert not (cwd / "elsewhere").exists()


def test_an_export_tells_its_own_frames_from_darker_ones(beside, tmp_path):
    path = shutil.copy(beside.folder / "model.int8.onnx", tmp_path)
    assert not drift(path, beside.run.sample_folder).drifted
    write_image(tmp_path / "dark.png", read_frame(beside.run.sample()[0]) // 2)
    assert drift(path, tmp_path / "dark.png").drifted


@needs_rtx
@pytest.mark.skipif(find_gpu() is not None, reason="needs an engine that fails to load")
def test_an_engine_that_does_not_load_on_the_gpu_that_is_there_is_not_written(run, monkeypatch):
    monkeypatch.setattr(staging, "find_gpu", lambda: Gpu("L4", "8.9"))
    assert export(run).no_engine
    assert "model.engine" not in recorded(run)
