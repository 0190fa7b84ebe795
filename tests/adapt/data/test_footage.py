import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from support import tiny
from support.crops import CPU, cropped
from urma.adapt import adapt
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.sampler import samples_of
from urma.adapt.data.targets import Targets
from urma.adapt.data.validation import find_validation
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.adapt.teachers.labelling import label_frames, no_labels
from urma.adapt.training.losses import dice_loss, entropy_loss, label_loss, uncertainty_loss
from urma.data.classes import IGNORE, load_classes
from urma.data.ignore_mask import read_mask
from urma.data.images import Size
from urma.errors import InputError, UsageError

BONNET = np.zeros((48, 64), bool)
BONNET[36:] = True


@pytest.fixture
def mask(tmp_path):
    Image.fromarray(BONNET).resize((128, 96)).save(tmp_path / "bonnet.png")
    return tmp_path / "bonnet.png"


def test_a_run_labels_nothing_under_its_mask_and_resumes_with_its_own_copy(run_plus, mask, tmp_path):
    def stop(step, _model):
        if step is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_plus(ignore=mask, watcher=stop)
    Image.fromarray(BONNET[::-1]).save(mask)
    with pytest.raises(InputError, match="ignore: hash"):
        adapt(out=tmp_path / "run", resume=True, ignore=mask)
    mask.unlink()
    run = adapt(out=tmp_path / "run", resume=True)
    assert np.array_equal(read_mask(run.ignore_mask).at(run.size), BONNET)
    labels = np.stack([Image.open(path) for path in run.folder.glob("pseudo-labels/*.png")])
    assert (labels[:, BONNET] == IGNORE).all()
    assert (labels[:, ~BONNET] != IGNORE).any()


def test_a_mask_cannot_be_added_on_resuming_or_have_another_shape(run_plus, mask):
    run = run_plus(method="bn")
    with pytest.raises(UsageError, match="--ignore: none in the run"):
        adapt(out=run.folder, resume=True, ignore=mask)
    Image.fromarray(BONNET.T).save(mask)
    with pytest.raises(InputError, match="aspect ratio"):
        run_plus("other", ignore=mask)


@pytest.fixture
def bonnet(mask):
    """One frame, which is white under its mask."""
    return replace(FrameStore.of([np.stack([BONNET * np.uint8(255)] * 3, -1)], CPU), mask=read_mask(mask))


def test_masked_pixels_have_no_say_in_the_thresholds(bonnet):
    def thresholds(under):
        values = torch.randn(1, 3, 48, 64, generator=torch.Generator().manual_seed(0))
        values[0, 0, 36:] = under
        return label_frames(lambda *_: values.softmax(1), bonnet, [0], Labelling(share=0.3), Cache(None))[1]

    assert thresholds(9) == thresholds(0)


def test_crops_mark_the_mask_wherever_it_shows_even_reflected(bonnet):
    samples = samples_of(bonnet, no_labels(bonnet, [0]))
    pixels, targets = cropped(samples, bonnet.size, min_scale=0.5, max_scale=0.6)
    assert targets.masked[pixels[:, 0] > 254].all()
    assert not targets.masked[pixels[:, 0] < 1].any()


@pytest.mark.parametrize("kind", ["label", "dice", "entropy", "squared", "noisy-entropy"])
def test_no_loss_has_a_gradient_under_the_mask(kind):
    logits, masked = torch.randn(1, 3, 48, 64, requires_grad=True), torch.from_numpy(BONNET)[None]
    small, targets = logits[..., ::4, ::4], Targets.unpack(torch.zeros(1, 1, 48, 64).byte(), masked)
    {
        "label": lambda: label_loss(logits.log_softmax(1), targets),
        "dice": lambda: dice_loss(logits.log_softmax(1), targets),
        "entropy": lambda: entropy_loss(logits, masked),
        "squared": lambda: uncertainty_loss(-small, [small], "squared", masked),
        "noisy-entropy": lambda: uncertainty_loss(small, [small], "entropy", masked),
    }[kind]().backward()
    assert not logits.grad[..., 36:, :].any()
    assert logits.grad[..., :36:4, ::4].all()


def test_validation_labels_are_ignored_under_the_mask(city, mask, model_file, tmp_path):
    for kind in "images", "labels":
        shutil.copytree(city["data"] / "tinytown" / kind / "train", tmp_path / "few" / kind)
    classes = load_classes(model_file.parent / "classes.csv")
    pair = find_validation(tmp_path / "few", classes, "auto", [], read_mask(mask))[0]
    assert np.array_equal(pair.read(classes)[1].labels == IGNORE, BONNET)


def test_several_cities_are_all_taken_once_in_any_order(model_file, city, cwd, caplog):
    tiny.write_city(city["data"], "wide", train=3, size=(80, 48))
    options = {"data": city["data"], "method": "bn", "reference": "none"}
    run = adapt(model_file, city=["wide", "tinytown", "WIDE"], **options)
    assert (run.record["frames"], run.cities, run.folder.name) == (7, ["tinytown", "wide"], "tinytown-wide-1")
    assert run.size == Size(64, 48)
    assert "differ in shape, from 64x48 to 80x48" in caplog.text
    assert adapt(resume=True, city=["Tinytown", "wide"]).folder == run.folder
    with pytest.raises(InputError, match="other inputs"):
        adapt(resume=True, city="wide")


def test_a_frame_in_two_of_the_folders_is_taken_once(run_plus, city):
    images = city["data"] / "tinytown/images"
    (images / "test").rename(images / "more")
    run = run_plus(images=[(first := (images / "train").rename(images / "some")), images], method="bn")
    assert (run.record["frames"], run.record["images"]) == (7, [str(first), str(images)])
