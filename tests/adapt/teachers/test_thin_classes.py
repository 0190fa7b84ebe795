"""A model that labels by colour, on frames with a vessel two pixels wide and a large blob."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from support.crops import CPU
from urma.adapt.data.frames import FrameStore
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features, Reference
from urma.adapt.models.model import load_model, resized
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.adapt.teachers.cleaning import Cleaner
from urma.adapt.teachers.model import ModelTeacher
from urma.adapt.teachers.thin_classes import ThinClassTeacher, measure_trust

BLOB, VESSEL, GRID = 1, 2, (7, 9)


@dataclass(frozen=True)
class ByColour(Predictor):
    speckled: bool = False  # whether it sees a vessel at some fixed places instead, whatever is there

    def logits(self, pixels):
        logits = pixels / 64
        if self.speckled:
            noise = torch.rand(logits[:, VESSEL].shape, generator=torch.Generator().manual_seed(0))
            logits[:, VESSEL] = 6.0 * (noise < 0.03)
        return logits


@pytest.fixture
def truth():
    labels = torch.zeros(4, 96, 128, dtype=torch.long)
    for at, each in enumerate(labels):
        each[10:70, 10 + 4 * at : 70], each[:, 90 + 5 * at : 92 + 5 * at] = BLOB, VESSEL
    return labels


@pytest.fixture
def frames(truth):
    return FrameStore.of((255 * F.one_hot(truth)).numpy().astype(np.uint8), CPU)


def cleaned(model, frames, reference, folder):
    cleaner = Cleaner(
        frames, Features(Reference(str(reference), CPU), frames, folder), range(4), Labelling(edge_passes=3)
    )
    found = cleaner.teacher(model, [], Cache(None))(range(4), frames.pixels(range(4)))
    return resized(found, (96, 128)).argmax(1)


def test_only_a_class_that_is_thin_and_steady_is_distrusted(model_file, frames):
    model = load_model(model_file)
    assert measure_trust(ByColour(model, CPU), frames, range(4), GRID).tolist() == [1, 1, 0]
    assert measure_trust(ByColour(model, CPU, speckled=True), frames, range(4), GRID).tolist() == [1, 1, 1]


def test_a_thin_class_is_kept_as_the_model_draws_it(model_file, frames, truth, reference, tmp_path):
    labels = cleaned(ByColour(load_model(model_file), CPU), frames, reference, tmp_path)
    assert (labels == VESSEL).equal(truth == VESSEL)


def test_speckle_is_still_cleaned(model_file, frames, reference, tmp_path):
    model = ByColour(load_model(model_file), CPU, speckled=True)
    before = (model.labels(frames.pixels(range(4))) == VESSEL).sum()
    assert (cleaned(model, frames, reference, tmp_path) == VESSEL).sum() < before / 10


@pytest.mark.parametrize("opinion", [(0.02, 0.08, 0.9), (0.1, 0.9, 0.0)], ids=["spreading", "erasing"])
def test_whatever_dinov2_says_it_moves_only_the_other_classes(opinion, model_file, frames, truth):
    def clean(_teacher):
        return lambda *_: torch.tensor(opinion).view(1, 3, 1, 1).expand(4, 3, *GRID)

    own = ModelTeacher(ByColour(load_model(model_file), CPU))
    found = ThinClassTeacher(own, clean, torch.tensor([1, 1, 0.0]))(range(4), frames.pixels(range(4)))
    assert found.argmax(1).equal(torch.where(truth == VESSEL, VESSEL, BLOB))
    torch.testing.assert_close(found.sum(1), torch.ones(4, 96, 128))
