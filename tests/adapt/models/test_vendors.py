"""Other makers' ONNX files: what their metadata states, and outputs that only look like class scores."""

import json
import sys
import tomllib
import types

import onnx
import pytest
import torch
from safetensors.torch import save_file

from support import vendor
from urma.adapt import init
from urma.adapt.models.detectors import semantic_maps
from urma.adapt.models.model import load_model
from urma.data.images import Size
from urma.errors import InputError

ULTRALYTICS = {"author": "Ultralytics", "names": "{0: 'a', 1: '=b', 2: 'c'}", "imgsz": "[64, 96]"}


def kept(shapes):
    outputs = {name: torch.zeros(1, *shape) for name, shape in shapes.items()}
    maps = {name: value for name, value in outputs.items() if value.ndim == 4}
    return list(semantic_maps(maps, outputs, Size(128, 128), "vendor.onnx"))


@pytest.mark.parametrize(
    ("shapes", "said"),
    [
        ({"output0": (39, 336), "output1": (32, 32, 32)}, "prototypes"),
        ({"output0": (300, 38), "output1": (32, 32, 32)}, "prototypes"),
        ({"logits": (100, 20), "pred": (100, 32, 32)}, "each query"),
        ({"boxes": (4,), "masks": (1, 128, 128)}, "each instance"),
        ({"boxes": (0, 4), "scores": (0,)}, "their boxes"),
        ({"a": (18, 16, 16), "b": (18, 8, 8), "c": (18, 4, 4)}, "detection head"),
    ],
)
def test_a_detectors_maps_are_no_classes(shapes, said):
    with pytest.raises(InputError, match=said):
        kept(shapes)


@pytest.mark.parametrize(
    "shapes",
    [
        {"road": (2, 128, 128), "det_out": (1008, 6)},
        {"out": (32, 32, 32), "scene": (10,)},
        {"out": (19, 32, 32), "tokens": (256, 384)},
        {str(side): (5, side, side) for side in (128, 16, 8, 4)},
    ],
)
def test_class_scores_beside_other_outputs_are_kept(shapes):
    assert kept(shapes)[0] == next(iter(shapes))


@pytest.fixture
def initialised(tmp_path, city):
    def table(metadata, gives="logits"):
        vendor.write_onnx(tmp_path, gives)
        proto = onnx.load(path := tmp_path / "vendor.onnx")
        onnx.helper.set_model_props(proto, metadata)
        onnx.save(proto, path)
        made = init(path, images=city["data"] / "tinytown/images/train", out=tmp_path / "new.toml")
        return tomllib.loads(made.path.read_text()), made.doubts

    return table


@pytest.mark.parametrize("gives", ["logits", "labels"])
def test_ultralytics_metadata_leaves_nothing_to_guess(initialised, gives):
    table, doubts = initialised(ULTRALYTICS | {"task": "semantic"}, gives)
    assert (table["classes"], table["size"], doubts) == (["a", "=b", "c"], "96x64", ())
    assert (table["input"]["scale"], table["input"]["mean"]) == (255, [0, 0, 0])


def test_names_and_a_standardisation_in_json_are_used(initialised):
    stated = {"standardization_mean": "[0.5, 0.5, 0.5]", "standardization_std": "[0.25, 0.25, 0.25]"}
    table, _ = initialised(stated | {"class_names": '{"1": "b", "0": "a", "2": "void"}'})
    assert (table["classes"], table["input"]["std"]) == (["a", "b", "void 2"], [0.25] * 3)


@pytest.mark.parametrize(("task", "said"), [("segment", "instance segmentation"), ("depth", "depth")])
def test_a_file_for_another_task_is_refused_with_or_without_a_model_file(initialised, tmp_path, task, said):
    with pytest.raises(InputError, match=said):
        initialised(ULTRALYTICS | {"task": task})
    with pytest.raises(InputError, match=said):
        load_model(tmp_path / "model.toml")


def test_of_two_heads_init_takes_the_deeper_and_a_model_file_must_say(tmp_path, city):
    path = vendor.write_onnx(tmp_path)
    proto = onnx.load(tmp_path / "vendor.onnx")
    graph, early = proto.graph, torch.ones(3, 3, 1, 1).numpy()
    graph.initializer.append(onnx.numpy_helper.from_array(early, "early"))
    graph.node.append(onnx.helper.make_node("Conv", ["x", "early"], ["first"], strides=[4, 4]))
    graph.output.insert(0, onnx.ValueInfoProto(name="first"))
    onnx.save(proto, tmp_path / "vendor.onnx")
    with pytest.raises(InputError, match="output = 'result'"):
        load_model(path)
    frames = city["data"] / "tinytown/images/train"
    made = init(tmp_path / "vendor.onnx", images=frames, out=tmp_path / "new.toml")
    assert load_model(made).file.output == "result"


def test_an_ultralytics_checkpoint_of_instances_is_refused_without_the_library(tmp_path, monkeypatch):
    kind = type("SegmentationModel", (torch.nn.Conv2d,), {"__module__": "ultralytics"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "ultralytics", types.SimpleNamespace(SegmentationModel=kind))
        torch.save({"model": kind(3, 3, 1), "ema": None}, tmp_path / "best.pt")
    with pytest.raises(InputError, match="detects objects or instances"):
        load_model(tmp_path / "best.pt")


def test_a_saved_smp_model_is_built_and_fed_as_its_files_say(tmp_path, monkeypatch):
    """scripts/libraries.py tries the real library, which is no dependency."""
    (tmp_path / "segmentation_models_pytorch.py").write_text(
        "import torch, types\n"
        "class Unet(torch.nn.Conv2d):\n"
        "    def __init__(self, encoder_weights, classes):\n"
        "        assert encoder_weights is None\n"
        "        super().__init__(3, classes, 1)\n"
        "base = types.SimpleNamespace(SegmentationModel=Unet)"
    )
    (folder := tmp_path / "saved").mkdir()
    (folder / "config.json").write_text('{"_model_class": "Unet", "encoder_weights": "ssl", "classes": 1}')
    save_file(torch.nn.Conv2d(3, 1, 1).state_dict(), folder / "model.safetensors")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"preprocessing is unknown.*urma init"):
        load_model(folder)
    step = {"__class_fullname__": "Normalize", "mean": [9, 9, 9], "std": [2, 2, 2], "max_pixel_value": 1}
    (folder / "albumentations_config_eval.json").write_text(json.dumps({"transform": {"transforms": [step]}}))
    model = load_model(folder)
    del sys.modules["segmentation_models_pytorch"]
    assert (model.classes.names, model.file.input.mean) == (("background", "class 0"), (9, 9, 9))
