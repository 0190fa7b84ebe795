import numpy as np
import onnx
import pytest
import torch

from support import tiny
from support.vendor import write_onnx
from urma.adapt import init
from urma.adapt.models.description import describe_model
from urma.adapt.models.dry_run import fit
from urma.adapt.models.label_voting import with_soft_labels
from urma.adapt.models.model import as_pixels, load_model
from urma.data.images import Size
from urma.errors import InputError, UsageError
from urma.runtime.info import ModelInfo

SIZE = Size(64, 48)
PIXELS = as_pixels([tiny.scene(np.random.default_rng(seed))[0] for seed in range(3)])
FORMS = {
    "logits": {},
    "probabilities": {"gives": "Softmax"},
    "log-probabilities": {"gives": "LogSoftmax", "nhwc": True},
    "half precision": {"dtype": "float16", "external": True},
    "bytes": {"dtype": "uint8", "nhwc": True},
    "a batch of two": {"shape": (2, 48, 64)},
    "several outputs": {"others": True},
}
LABELS = {
    "int64": {},
    "int32 with a channel": {"labels": "int32", "axes": 4},
    "uint8 of one frame": {"labels": "uint8", "axes": 2, "shape": (1, 48, 64)},
    "float, channels last": {"labels": "float32", "axes": 4, "nhwc": True},
    "another size": {"shape": (1, 64, 64)},
}


@pytest.fixture
def expected(model_file):
    with torch.no_grad():
        return load_model(model_file)(PIXELS).softmax(1)


def loaded(path):
    fit(model := load_model(path), SIZE)
    return model


def change(model_file, edit):
    proto = onnx.load(path := model_file.with_name("vendor.onnx"), load_external_data=False)
    edit(proto)
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize("form", FORMS)
def test_scores_in_any_form_give_the_networks_probabilities(form, expected, tmp_path):
    found = loaded(write_onnx(tmp_path, **FORMS[form])).clone()(PIXELS).softmax(1)
    if form == "probabilities":  # they are upsampled as they are, which moves the edges a little
        assert (found.argmax(1) == expected.argmax(1)).float().mean() > 0.97
        assert found.max(1).values.median() > 0.95
    else:
        assert (found - expected).abs().max() < 0.01


@pytest.mark.parametrize("form", LABELS)
def test_labels_in_any_form_are_the_networks(form, expected, tmp_path):
    found = loaded(write_onnx(tmp_path, "labels", **LABELS[form]))(PIXELS).argmax(1)
    assert (found == expected.argmax(1)).float().mean() > (0.95 if form == "another size" else 0.999)


def test_soft_labels_are_least_sure_where_the_labels_are_wrong(tmp_path):
    model, (frame, truth) = loaded(write_onnx(tmp_path, "labels")), tiny.scene(np.random.default_rng(0))
    sureness, labels = with_soft_labels(model)(as_pixels([frame]))[0].softmax(0).max(0)
    right = labels == torch.tensor(truth)
    assert 0.9 < right.float().mean() < 1
    assert sureness[~right].mean() < sureness[right].mean() - 0.2
    assert model(PIXELS).unique().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lambda whole: b"", "not a whole ONNX file"),
        (lambda whole: whole[: len(whole) // 2], "not a whole ONNX file"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_broken_file_is_refused(content, said, tmp_path):
    model_file, path = write_onnx(tmp_path), tmp_path / "vendor.onnx"
    path.write_bytes(content(path.read_bytes()))
    with pytest.raises(InputError, match=said):
        load_model(model_file)


def second_input(proto):
    proto.graph.input.append(onnx.helper.make_tensor_value_info("depth", 1, [1]))


def classifier(proto):
    proto.graph.node[-1].op_type = "GlobalAveragePool"


def custom_operator(proto):
    proto.graph.node[-1].domain = proto.opset_import.add(domain="vendor", version=1).domain


def moved_data(name):
    def edit(proto):
        next(each for each in proto.graph.initializer if each.external_data).external_data[0].value = name

    return edit


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (second_input, r"2 inputs \(x and depth\)"),
        (classifier, r"does not segment.*\[1, 3, 1, 1\]"),
        (custom_operator, "no custom operators"),
        (moved_data("gone.data"), "'gone.data', which is missing"),
        (moved_data("../classes.csv"), "outside its folder"),
    ],
)
def test_a_file_that_cannot_teach_is_refused(edit, said, tmp_path):
    change(model_file := write_onnx(tmp_path, external=True), edit)
    with pytest.raises(InputError, match=said):
        load_model(model_file)


@pytest.mark.parametrize(
    ("form", "old", "new", "said"),
    [
        ({}, "classes =", 'head = "head"\nclasses =', "needs no head"),
        ({}, "classes =", 'output = "resul"\nclasses =', "Did you mean 'result'"),
        ({}, '"classes.csv"', '["a", "b"]', "scores 3 classes"),
        ({"gives": "labels"}, '"classes.csv"', '["a", "b"]', "gives the label 2"),
        ({"dtype": "uint8"}, "scale = 1", "scale = 255", "write scale = 1"),
    ],
)
def test_a_model_file_at_odds_with_its_onnx_file_is_refused(form, old, new, said, tmp_path, edit):
    edit(model_file := write_onnx(tmp_path, **form), old, new)
    with pytest.raises(InputError, match=said):
        loaded(model_file)(PIXELS)


@pytest.fixture
def initialise(city, tmp_path):
    images = city["data"] / "tinytown/images/train"
    return lambda **more: init(tmp_path / "vendor.onnx", images=images, out=tmp_path / "new/m.toml", **more)


def test_init_reads_the_preprocessing_from_batch_norm_nodes(initialise, expected, tmp_path):
    write_onnx(tmp_path, others=True, external=True)
    made = initialise(classes=tmp_path / "classes.csv")
    assert not any("no first BatchNorm" in doubt for doubt in made.doubts)
    assert (loaded(made.path)(PIXELS).argmax(1) == expected.argmax(1)).float().mean() > 0.97
    described = describe_model(made.path)
    assert (described["output"], described["gives"], described["batch_norm"]) == ("result", "logits", 2)
    assert (described["input"], described["problems"]) == ("float32 any×3×any×any", [])


def test_init_counts_the_classes_behind_labels_and_says_what_it_guessed(initialise, tmp_path):
    write_onnx(tmp_path, "labels", batch_norm=False)
    with pytest.raises(UsageError, match="leave out --weights"):
        initialise(weights="w.pth")
    made = initialise()
    assert len(load_model(made.path).classes) == 3
    assert "numbered them" in made.doubts[0]
    assert "no first BatchNorm" in made.doubts[1]


def test_init_takes_all_from_urmas_own_metadata(initialise, tmp_path):
    info = ModelInfo(names=("a", "b", "c"), colours=((1, 2, 3),) * 3, size=SIZE, resize="bicubic")
    model_file = write_onnx(tmp_path, "labels", dtype="uint8", nhwc=True, labels="uint8")
    change(model_file, lambda proto: onnx.helper.set_model_props(proto, info.to_metadata()))
    made = initialise()
    model = load_model(made.path)
    assert (model.classes.names, model.classes.colours) == (info.names, info.colours)
    assert (model.size, model.resize, made.doubts) == (SIZE, "bicubic", ())
