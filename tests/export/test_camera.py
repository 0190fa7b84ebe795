import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from PIL import Image

from support.tiny import adapted_run, scene
from urma.adapt.models.model import load_model
from urma.benchmarks import bench
from urma.cli import main
from urma.data.images import RESIZES, Size, write_image
from urma.errors import CheckError, UsageError
from urma.export import export, staging
from urma.export.camera import with_camera
from urma.export.verification import expect, opened, samples, verify
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import installed
from urma.runtime.onnx_metadata import read_info

needs_rtx = pytest.mark.skipif("tensorrt_rtx" not in installed(), reason="engines here need urma[rtx]")
CAMERA = Size(151, 90)


def mirror(size):
    """A graph whose labels are its frames' red, and whose probabilities are their three colours."""
    width, height = size
    nodes = [
        helper.make_node("Cast", ["image"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["pixels"], ["probabilities"], perm=[0, 3, 1, 2]),
        helper.make_node("Gather", ["pixels", "zero"], ["red"], axis=3),
        helper.make_node("Cast", ["red"], ["labels"], to=TensorProto.UINT8),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [2, height, width, 3])
    outputs = [
        helper.make_tensor_value_info("labels", TensorProto.UINT8, [2, height, width]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [2, 3, height, width]),
    ]
    zero = helper.make_tensor("zero", TensorProto.INT64, [], [0])
    graph = helper.make_graph(nodes, "mirror", [image], outputs, [zero])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize(
    "camera",
    [(128, 96), (211, 131), (640, 360), (37, 29), (64, 100), (90, 48), (50, 200), (200, 20)],
    ids=str,
)
def test_both_resizes_give_pillows_bytes(camera, resize):
    size, camera = Size(64, 48), Size(*camera)
    graph = with_camera(mirror(size), size, camera, resize)
    onnx.checker.check_model(graph, full_check=True)
    frames = np.random.default_rng(1).integers(0, 256, (2, camera.height, camera.width, 3), np.uint8)
    frames[1] = 255 * (frames[1] > 127)  # the sharpest edges, at which bicubic overshoots
    labels, colours = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"image": frames})
    small = [Image.fromarray(frame).resize(size, RESIZES[resize]) for frame in frames]
    expected = np.stack([image.resize(camera, Image.Resampling.NEAREST) for image in small])
    assert np.array_equal(colours.transpose(0, 2, 3, 1), expected)
    assert np.array_equal(labels, expected[..., 0])


@needs_rtx
@pytest.mark.parametrize("resize", RESIZES)
def test_the_resizes_build_for_every_target_of_tensorrt_rtx(resize):
    import tensorrt_rtx as trt

    graph = with_camera(mirror((1024, 512)), Size(1024, 512), Size(1920, 1080), resize)
    builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(graph.SerializeToString())
    targets = [one for name, one in trt.ComputeCapability.__members__.items() if name.startswith("SM")]
    assert trt.ComputeCapability.SM75 in targets
    for target in targets:
        config = builder.create_builder_config()
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)
        assert builder.build_serialized_network(network, config) is not None, target


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It was exported with every option twice: for a camera, and before that into `plain`."""
    run = adapted_run(tmp_path_factory.mktemp("camera"))
    options = ["--fp16", "--int8", "--batch-size", "2", "--confidence", "--probabilities"]
    assert main(["export", str(run.folder), *options]) == 0
    run.export_folder.rename(run.folder / "plain")
    options += ["--camera", str(CAMERA), "--triton", str(run.folder / "models")]
    assert main(["export", str(run.folder), *options]) == 0
    return run


@pytest.fixture(scope="module")
def frames():
    return [scene(np.random.default_rng(seed), CAMERA)[0] for seed in (7, 8)]


@pytest.mark.parametrize("stem", ["model", "model.fp16", "model.int8", "model.int8-trt"])
def test_plain_onnx_runtime_gives_segmenters_outputs_on_the_cameras_frames(run, frames, stem):
    session = onnxruntime.InferenceSession(run.export_folder / f"{stem}.onnx")
    given = session.run(["labels", "confidence", "probabilities"], {"image": np.stack(frames)})
    with Segmenter(run.folder / "plain" / f"{stem}.onnx", backend="onnxruntime", device="cpu") as segmenter:
        wanted = segmenter.predict(frames)
    for labels, confidence, probabilities, prediction in zip(*given, wanted, strict=True):
        assert len(np.unique(labels)) == 3
        assert np.array_equal(labels, prediction.labels)
        np.testing.assert_allclose(confidence, prediction.confidence, atol=1e-3)
        np.testing.assert_allclose(probabilities, prediction.probabilities, atol=1e-3)


def test_the_record_and_triton_have_both_sizes(run):
    record = json.loads((run.export_folder / "export.json").read_text())
    assert (record["size"], record["camera"]) == ("64x48", "151x90")
    graphs = [file for file in record["files"] if file["name"].endswith(".onnx")]
    assert [file["agreement"]["camera_pixels"] for file in graphs] == [100] * 4
    config = (run.folder / "models/model_onnx/config.pbtxt").read_text()
    for words in ("dims: [2, 90, 151, 3]", "dims: [2, 90, 151]", "dims: [2, 3, 90, 151]", '"64x48"'):
        assert words in config


@needs_rtx
@pytest.mark.parametrize("name", ["model.fp16.engine", "model.int8-trt.engine"])
def test_engines_take_the_cameras_frames(run, name):
    info = read_record(run.export_folder / name).info
    assert (info.size, info.network_size) == (CAMERA, (64, 48))


def test_a_file_with_the_resizes_is_held_against_torch_as_an_engine_is(run):
    path = run.export_folder / "model.onnx"
    info = read_info(path)
    expected = [expect(load_model(run), sample, info) for sample in samples(run.sample(), info)]
    with opened(path) as network:
        assert verify(path, network, info, expected).pixels > 99.9
        with pytest.raises(CheckError, match="differs from torch"):
            verify(path, lambda images: network(images[:, :, ::-1]), info, expected)


def test_bench_gives_the_networks_size_and_predict_takes_other_frames(run, tmp_path):
    path, data = run.export_folder / "model.onnx", run.folder.parent / "data"
    for row in bench(path, city="tinytown", data=data, memory=False, reports=tmp_path).rows:
        assert (row.size, row.miou > 80) == ("64x48", True)
    assert (
        main(["predict", str(path), str(data / "tinytown/images/test"), "--out", str(tmp_path / "out")]) == 0
    )
    with Image.open(tmp_path / "out/000.png") as mask:
        assert mask.size == (64, 48)


def test_a_resize_that_changes_the_labels_fails_the_export(run, monkeypatch):
    def with_one_tap(source, target, _):
        return np.column_stack([np.arange(target) * source // target, np.full(target, 2**22)]).astype(
            np.int32
        )

    def without_antialiasing(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("urma.data.resample.weights", with_one_tap)
            return with_camera(*arguments)

    monkeypatch.setattr(staging, "with_camera", without_antialiasing)
    with pytest.raises(CheckError, match=r"Segmenter's label on .* without --camera"):
        export(run, camera="160x120", out=run.folder / "larger")
    assert not (run.folder / "larger").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"camera": "1080p"}, "not a size"),
        ({"camera": "640x480", "dynamic": True}, "one or the other"),
        ({"camera": "640x480", "max_size": "99x99"}, "one or the other"),
        ({"camera": "480x640"}, "Write the width first"),
        ({"camera": "8192x8192"}, "smaller --camera"),
        ({"camera": "3840x2160", "batch_size": 100}, "smaller --camera"),
    ],
)
def test_impossible_cameras_are_refused(run, options, words):
    with pytest.raises(UsageError, match=words):
        export(run, out=run.folder / "other", **options)


def test_the_manuals_example_works_on_a_cameras_frame(cwd, capsys):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
    section = page.partition("## Without urma")[2]
    flag, size = re.search(r"urma export (--camera) (\w+)", section).groups()
    run = adapted_run(cwd, steps=0)
    assert main(["export", str(run.folder), flag, size]) == 0
    assert f"64x48, resized from and to {size}" in capsys.readouterr().out
    (run.export_folder / "model.onnx").rename("model.onnx")
    frame, truth = scene(np.random.default_rng(0), map(int, size.split("x")))
    write_image(cwd / "frame.png", frame)
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names := {})
    assert capsys.readouterr().out == "sky\n"
    assert (names["labels"][0] == truth).mean() > 0.9
