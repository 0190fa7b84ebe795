import pytest
import torch

from support import kinds, tiny
from support.runs import changed
from urma.adapt import adapt
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model, trial_pixels
from urma.adapt.training.auxiliary_decoders import NoisyModel
from urma.data.images import Size
from urma.errors import InputError

SIZE = Size(64, 64)
PIXELS = trial_pixels(SIZE, 2)


@pytest.fixture
def fitted(tmp_path):
    def load(name, **options):
        model = load_model(kinds.write_own(tmp_path, name, **options)[0])
        fit(model, SIZE)
        return model

    return load


@pytest.mark.parametrize(
    ("name", "head", "output"),
    [
        ("WithExtraHead", "classifier", "out"),
        ("UNet", "outc", 0),
        ("SeveralMaps", "decoder", None),
        ("FixedTransformer", "head", None),
        ("sequential", "2", None),
        ("learned_upsampling", "1", None),
        ("Wrapped", "net.2", "masks"),
    ],
)
def test_the_head_and_the_output_are_found(fitted, name, head, output):
    model = fitted(name)
    assert (model.file.head, model.file.output) == (head, output)
    _, main, noisy = NoisyModel(model, 2, 0.5)(PIXELS)
    assert [part.shape[:2] for part in (main, *noisy)] == [(2, 3)] * 3


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("Fcn", "", 'candidates are score_late and score_early.*head = "score_late"'),
        ("pixel_shuffle", "", "in one submodule"),
        ("WithExtraHead", 'head = "aux_classifier"', "plays no part.*candidates are classifier,"),
        ("WithExtraHead", 'output = "outs"', "no output 'outs'. Did you mean 'out'"),
        ("SeveralMaps", 'head = "extra"', "no map of class scores.*candidates are decoder and"),
    ],
)
def test_a_head_that_is_unclear_or_wrong_gets_the_candidates(fitted, name, lines, message):
    with pytest.raises(InputError, match=message):
        fitted(name, lines=lines)


def test_the_output_is_the_one_that_the_head_feeds(model_file, edit):
    expected = load_model(model_file)(PIXELS)
    edit(model_file.parent / "tiny_net.py", "return F.", "return image * 2, F.")
    fit(model := load_model(model_file), SIZE)
    assert model(PIXELS).equal(expected)


@pytest.mark.parametrize("name", ["SeveralMaps", "sequential"])
def test_without_damage_a_shared_decoder_repeats_the_head(fitted, name):
    _, main, [noisy] = NoisyModel(fitted(name), 1, 0, shared=True)(PIXELS)
    assert noisy.equal(main)
    noisy.sum().backward()


@pytest.mark.parametrize(
    ("name", "classes"), [("with_softmax", kinds.NAMES), ("with_sigmoid", ("road", "car"))]
)
def test_probabilities_become_logits_and_the_run_remembers(fitted, city, tmp_path, name, classes):
    model = fitted(name, classes=classes)
    given = torch.nn.functional.interpolate(model.outputs(PIXELS), 64, mode="bilinear")
    run = adapt(model.file.path, **city, method="urma", steps=1, out=tmp_path / "run")
    for loaded in model, load_model(run, "source"):
        torch.testing.assert_close(loaded(PIXELS).softmax(1)[:, -given.shape[1] :], given)
    assert changed(run)


@pytest.mark.parametrize(("name", "works"), [("UNet", "96x64"), ("FixedTransformer", "64x64")])
def test_a_network_that_refuses_the_frames_size_gets_another(tmp_path, name, works):
    path, _ = kinds.write_own(tmp_path / "model", name)
    tiny.write_city(tmp_path / "data", "odd", size=(101, 75))
    options = {"data": tmp_path / "data", "city": "odd", "steps": 1, "reference": "none"}
    with pytest.raises(InputError, match=f"fails on a 101x75 frame.*pass --size {works}"):
        adapt(path, **options, size="101x75", out=tmp_path / "run")
    assert str(adapt(path, **options, out=tmp_path / "run").size) == works


def test_features_under_no_grad_need_a_method_that_trains_the_head(model_file, edit, run_plus):
    edit(model_file.parent / "tiny_net.py", "self.backbone(image)", "self.backbone(image).detach()")
    with pytest.raises(InputError, match="urma freezes the head"):
        run_plus(method="urma")
    assert "head.weight" in changed(run_plus(guard=False))


def test_lack_of_memory_is_no_reason_to_try_other_sizes(model_file, edit):
    edit(model_file.parent / "tiny_net.py", "logits = self", "image.new_empty(2**60); logits = self")
    with pytest.raises(RuntimeError, match="allocate"):
        fit(load_model(model_file), SIZE, exact=False)


def test_a_pooled_branch_with_batch_norm_needs_two_crops(city, tmp_path):
    path, _ = kinds.write_own(tmp_path / "model", "WithExtraHead")
    with pytest.raises(InputError, match="--batch of 2"):
        adapt(path, **city, method="urma", batch=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
