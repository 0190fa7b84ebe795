import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support import tiny
from urma.adapt.compute.devices import Compute
from urma.adapt.data.frames import Frames
from urma.adapt.methods.labelling import predict
from urma.adapt.models.model import load_model
from urma.adapt.settings import settings_for
from urma.adapt.state.cache import Cache
from urma.adapt.teachers.thresholds import make_pseudo_labels
from urma.data.images import Size


def row(*pixels):
    return torch.tensor(pixels).T[:, None]


def label(frames, share, folder, cap=1, relabel=True):
    def predictions(numbers):
        return ((number, frames[number]) for number in numbers)

    numbers, cache = range(len(frames)), Cache(Path(tempfile.mkdtemp(dir=folder)))
    return make_pseudo_labels(predictions, numbers, len(frames[0]), share, cap, folder, cache, relabel)


def test_each_class_keeps_its_own_surest_share_over_all_frames(tmp_path):
    frames = [
        row((0.99, 0.01), (0.95, 0.05), (0.45, 0.55), (0.4, 0.6)),
        row((0.9, 0.1), (0.8, 0.2), (0.35, 0.65), (0.3, 0.7)),
    ]
    labels = label(frames, 0.5, tmp_path)
    assert labels.thresholds == pytest.approx([0.95, 0.65], abs=0.008)
    assert labels.read(0).tolist() == [[0, 0, 255, 255]]
    assert labels.read(1).tolist() == [[255, 255, 1, 1]]
    assert {frame: counts.tolist() for frame, counts in labels.pixels.items()} == {0: [2, 0], 1: [0, 2]}


def test_the_largest_ratio_wins_over_the_largest_probability(tmp_path):
    # The thresholds are 0.9 and 0.4. The second pixel has 0.52 / 0.9 against 0.46 / 0.4.
    frame = row((0.9, 0.05, 0.05), (0.52, 0.46, 0.02), (0.3, 0.4, 0.3), (0.32, 0.36, 0.32))
    assert label([frame], 0.5, tmp_path).read(0).tolist() == [[0, 1, 1, 255]]


def test_without_relabelling_a_pixel_keeps_its_likeliest_class_or_none(tmp_path):
    frame = row((0.9, 0.05, 0.05), (0.52, 0.46, 0.02), (0.3, 0.4, 0.3), (0.32, 0.36, 0.32))
    labels = label([frame], 0.5, tmp_path, relabel=False)
    assert labels.read(0).tolist() == [[0, 255, 1, 255]]


def test_a_class_that_is_never_predicted_is_never_a_label(tmp_path):
    assert label([row((0.9, 0.1), (0.51, 0.49))], 0.5, tmp_path).read(0).tolist() == [[0, 255]]


def test_the_cap_labels_every_pixel_above_it(tmp_path):
    frame = row((0.99, 0.01), (0.92, 0.08), (0.85, 0.15), (0.6, 0.4))
    assert label([frame], 0.25, tmp_path, cap=0.9).read(0).tolist() == [[0, 0, 255, 255]]


@pytest.mark.parametrize("share", [0.2, 0.5])
@pytest.mark.parametrize("sharpness", [1, 5])
def test_histograms_agree_with_sorting_every_confidence(tmp_path, share, sharpness):
    logits = torch.randn(3, 4, 40, 50, generator=torch.Generator().manual_seed(0))
    frames = (sharpness * (logits + torch.tensor([1, 0.5, 0, -0.5]).view(4, 1, 1))).softmax(1)
    labels = label(list(frames), share, tmp_path)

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


def test_labels_are_small_grey_images_and_no_prediction_is_held(tmp_path):
    truth, held = tiny.scene(np.random.default_rng(0), (256, 128))[1], []

    def predictions(numbers):
        for frame in numbers:
            assert sum(earlier() is not None for earlier in held) <= 1
            probabilities = (5.0 * (torch.arange(3).view(3, 1, 1) == torch.from_numpy(truth))).softmax(0)
            held.append(weakref.ref(probabilities))
            yield frame, probabilities

    make_pseudo_labels(predictions, range(6), 3, 1, 1, tmp_path, Cache(tmp_path / "cache"))
    files = list(tmp_path.rglob("*.png"))
    assert len(files) == 6
    for path in files:
        with Image.open(path) as image:
            assert (image.format, image.mode) == ("PNG", "L")
            assert np.array_equal(image, truth)
        assert path.stat().st_size < truth.size / 20


def test_the_share_grows_five_points_a_round_up_to_half():
    shares = [settings_for("urma").labelling.share_in(round_) for round_ in (0, 1, 6, 20)]
    assert shares == pytest.approx([0.2, 0.25, 0.5, 0.5])


def test_predictions_are_averaged_with_the_mirror_image(model_file, city):
    frames = Frames([city["data"] / "tinytown/images/train/000.png"], Size(64, 48), "bilinear")
    model = load_model(model_file)
    [(_, found)] = predict(model, frames, [0], Compute(torch.device("cpu")), settings_for("urma").labelling)
    pixels = torch.tensor(frames.read(0)).permute(2, 0, 1)[None].float()
    straight, mirrored = model(pixels).softmax(1), model(pixels.flip(3)).softmax(1).flip(3)
    assert not torch.allclose(straight, mirrored, atol=0.01)
    torch.testing.assert_close(found, (straight + mirrored)[0] / 2)
