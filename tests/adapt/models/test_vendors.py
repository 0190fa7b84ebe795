"""Other makers' ONNX files: what their metadata states, and outputs that only look like class scores."""

import tomllib

import onnx
import pytest
import torch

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
