import weakref
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

from support.crops import CPU
from urma.adapt.compute import devices
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.targets import Targets, TargetStore
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model
from urma.adapt.settings import Labelling, settings_for
from urma.adapt.state.cache import Cache
from urma.adapt.teachers.cleaning import Cleaner
from urma.adapt.teachers.labelling import label_frames
from urma.data.images import Size


class Labelled(NamedTuple):
    targets: TargetStore
    thresholds: list[float]

    def read(self, number):
        return self.targets.rows[number][0].numpy()


def row(*pixels):
    return torch.tensor(pixels).T[:, None]


def label(frames, share, cap=1, **settings):
    """`frames` are the teacher's probabilities."""
    store = FrameStore.of((np.zeros((*each.shape[1:], 3), np.uint8) for each in frames), CPU)
    targets, thresholds = label_frames(
        lambda numbers, _: torch.stack([frames[number] for number in numbers]),
        store,
        store.numbers,
        Labelling(share=share, max_threshold=cap, **settings),
        Cache(None),
    )
    return Labelled(targets, thresholds[: len(frames[0])])


def test_each_class_keeps_its_own_surest_share_over_all_frames():
    frames = [
        row((0.99, 0.01), (0.95, 0.05), (0.45, 0.55), (0.4, 0.6)),
        row((0.9, 0.1), (0.8, 0.2), (0.35, 0.65), (0.3, 0.7)),
    ]
    labels = label(frames, 0.5)
    assert labels.thresholds == pytest.approx([0.95, 0.65], abs=0.008)
    assert labels.read(0).tolist() == [[0, 0, 255, 255]]
    assert labels.read(1).tolist() == [[255, 255, 1, 1]]


def test_the_largest_ratio_wins_over_the_largest_probability():
    # The thresholds are 0.9 and 0.4. The second pixel has 0.52 / 0.9 against 0.46 / 0.4.
    frame = row((0.9, 0.05, 0.05), (0.52, 0.46, 0.02), (0.3, 0.4, 0.3), (0.32, 0.36, 0.32))
    assert label([frame], 0.5).read(0).tolist() == [[0, 1, 1, 255]]


def test_without_relabelling_a_pixel_keeps_its_likeliest_class_or_none():
    frame = row((0.9, 0.05, 0.05), (0.52, 0.46, 0.02), (0.3, 0.4, 0.3), (0.32, 0.36, 0.32))
    labels = label([frame], 0.5, relabel=False)
    assert labels.read(0).tolist() == [[0, 255, 1, 255]]


def test_a_class_that_is_never_predicted_is_never_a_label():
    assert label([row((0.9, 0.1), (0.51, 0.49))], 0.5).read(0).tolist() == [[0, 255]]


def test_the_cap_labels_every_pixel_above_it():
    frame = row((0.99, 0.01), (0.92, 0.08), (0.85, 0.15), (0.6, 0.4))
    assert label([frame], 0.25, cap=0.9).read(0).tolist() == [[0, 0, 255, 255]]


@pytest.mark.parametrize("share", [0.2, 0.5])
@pytest.mark.parametrize("sharpness", [1, 5])
def test_histograms_agree_with_sorting_every_confidence(share, sharpness):
    logits = torch.randn(3, 4, 40, 50, generator=torch.Generator().manual_seed(0))
    frames = (sharpness * (logits + torch.tensor([1, 0.5, 0, -0.5]).view(4, 1, 1))).softmax(1)
    labels = label(list(frames), share)

    p = frames.double().numpy()
    surest_first = [np.sort(p[:, c][p.argmax(1) == c])[::-1] for c in range(4)]
    thresholds = np.array([values[int(np.ceil(share * len(values))) - 1] for values in surest_first])
    ratios = p / thresholds[:, None, None]
    expected = np.where(ratios.max(1) >= 1, ratios.argmax(1), 255)

    # A threshold is rounded down to a level, so its distance from 1 grows by about a tenth at most.
    assert (labels.thresholds <= thresholds).all()
    assert labels.thresholds == pytest.approx(thresholds, abs=0.008)
    assert 1 - np.array(labels.thresholds) == pytest.approx(1 - thresholds, rel=0.12)
    found = np.stack([labels.read(frame) for frame in range(3)])
    assert (found == expected)[expected != 255].all()
    assert (found != expected).mean() < 0.015


@pytest.mark.parametrize(
    ("settings", "shares"), [({"imitates": True}, [1 / 3, 0.08 / 0.98]), ({"sharpness": 2.0}, [1 / 5, 0.008])]
)
def test_soft_targets_are_the_two_likeliest_classes_with_no_threshold(settings, shares):
    labels = label([row((0.6, 0.1, 0.3), (0.02, 0.9, 0.08))], 0.01, **settings)
    classes, weights, _ = Targets.unpack(labels.targets.rows.batch([0]))
    assert (classes[0, :, 0].T.tolist(), labels.thresholds) == ([[0, 2], [1, 2]], [])
    assert weights[0, 1, 0].tolist() == pytest.approx(shares, abs=0.01)


def test_the_default_teaches_a_thin_class_no_more_room_than_the_teacher_gives_it():
    """Thresholds blank the unsure background around a vessel, and the student fills that with vessel."""
    across = [0.01] * 20 + [0.2, 0.4, 0.6, 0.7, 0.6, 0.4, 0.2] + [0.01] * 20
    frames = [row(*((1 - each, each) for each in across))]

    def taught_beside_it(**changes):
        settings = settings_for("urma-plus", **changes).labelling
        rest = {"sharpness": settings.sharpness, "relabel": settings.relabel}
        stored = label(frames, settings.share, settings.max_threshold, **rest).targets.rows.batch([0])
        classes, weights, _ = Targets.unpack(stored)
        return float((weights * (classes == 0)).sum(1)[0, 0, 21])

    assert taught_beside_it() > 0.6
    assert taught_beside_it(share=0.9) == 0


def test_targets_have_the_students_size_and_no_prediction_is_held(frames, monkeypatch):
    monkeypatch.setattr(devices, "_CPU_PIXELS", 1)
    held = []

    def teacher(numbers, pixels):
        assert sum(earlier() is not None for earlier in held) <= 1
        held.append(weakref.ref(probabilities := pixels.softmax(1)))
        return probabilities

    small = frames.at(Size(32, 24), "bilinear")
    targets, _ = label_frames(teacher, frames, frames.numbers, Labelling(), Cache(None), small)
    assert (len(held), targets.rows.batch(range(4)).shape) == (4, (4, 1, 24, 32))


def test_a_run_leaves_its_labels_as_grey_images(run_plus):
    files = list(run_plus(checks=1).pseudo_label_folder.iterdir())
    assert len(files) == 3
    for path in files:
        with Image.open(path) as image:
            assert (image.format, image.mode, image.size) == ("PNG", "L", (64, 48))
            assert {0, 1, 2} <= {*np.unique(image)} <= {0, 1, 2, 255}


def test_the_share_grows_five_points_a_round_up_to_half():
    shares = [settings_for("urma").labelling.share_in(round_) for round_ in (0, 1, 6, 20)]
    assert shares == pytest.approx([0.2, 0.25, 0.5, 0.5])


def test_predictions_are_averaged_with_the_mirror_image(model_file, frames):
    model, pixels = load_model(model_file), frames.pixels([0])
    cleaner = Cleaner(frames, None, [0], settings_for("urma").labelling)
    found = cleaner.teacher(Predictor(model, CPU), [], Cache(None))([0], pixels)
    straight, mirrored = model(pixels).softmax(1), model(pixels.flip(3)).softmax(1).flip(3)
    assert not torch.allclose(straight, mirrored, atol=0.01)
    torch.testing.assert_close(found, (straight + mirrored) / 2)
