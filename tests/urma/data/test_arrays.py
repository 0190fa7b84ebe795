"""Frames in memory, in the forms that people hold them in."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from urma.data import arrays
from urma.data.arrays import Arrays, as_pair
from urma.errors import InputError, UsageError

FRAMES = np.random.default_rng(0).integers(0, 256, (5, 20, 30, 3), np.uint8)
TENSORS = torch.from_numpy(FRAMES).permute(0, 3, 1, 2)


class Stream(IterableDataset):
    def __len__(self):
        return len(FRAMES)

    def __iter__(self):
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield buffer, None


class Sealed(dict):
    def __getitem__(self, key):
        assert key != "mask"
        return super().__getitem__(key)


def turned(frame):
    image = Image.fromarray(np.rot90(frame))
    image.getexif()[274] = 6
    return image


FORMS = {
    "one array": FRAMES,
    "integers": FRAMES.astype(int),
    "floats to 255": FRAMES.astype(np.float32),
    "ToTensor": list((TENSORS / 255).requires_grad_()),
    "half": (TENSORS / 255).half(),
    "batches of one": TENSORS.split(1),
    "RGBA": [Image.fromarray(frame).convert("RGBA") for frame in FRAMES],
    "EXIF": list(map(turned, FRAMES)),
    "tuples": torch.utils.data.TensorDataset(TENSORS, torch.zeros(5)),
    "dicts": [Sealed(image=frame, mask=None) for frame in FRAMES],
    "by name": dict(zip("edcba", FRAMES, strict=True)),
    "stream": Stream(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames_as_copies(form):
    found = Arrays(FORMS[form])
    frames = [found.read(number) for number in range(len(found))]
    assert np.array_equal(frames, FRAMES)
    assert all(frame.dtype == np.uint8 and not np.shares_memory(frame, FRAMES) for frame in frames)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ((TENSORS / 255 - 0.45) / 0.22, "looks normalised already"),
        (TENSORS / 255 - 0.5, "looks normalised already"),
        (TENSORS / 100, "looks normalised already"),
        (TENSORS - 120.0, "looks normalised already"),
        (TENSORS * 16.0, "runs from 0 to 4080"),
        (TENSORS * torch.nan, "nan"),
        (FRAMES[0], "single frame"),
        (Image.fromarray(FRAMES[0]), "single frame"),
        (FRAMES[:0], "no frames"),
        ([FRAMES], r"images\[0\] has the shape"),
        (DataLoader(FRAMES), "loader.dataset"),
        ([{"picture": FRAMES[0]}], "has the keys picture"),
        ([None], "is a NoneType"),
        (7, "Give a list"),
    ],
)
def test_what_is_no_frames_is_refused_with_the_cause(given, said):
    with pytest.raises(UsageError, match=said):
        Arrays(given).read(0)


def test_a_frame_that_changes_between_readings_is_refused():
    (found := Arrays(frames := FRAMES.copy())).read(1)
    frames[1] = frames[2]
    with pytest.raises(InputError, match="random transforms"):
        found.read(1)


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(arrays, "MOST_HELD", 10**5)
    with pytest.raises(UsageError, match="held in memory"):
        Arrays(itertools.cycle(FRAMES))


def test_a_pair_may_be_a_datasets_item():
    mask = torch.ones(1, 20, 30, dtype=torch.long)
    for pair in (TENSORS[0] / 255, mask), {"image": FRAMES[0], "mask": mask}:
        frame, labels = as_pair(pair, "pairs[0]")
        assert np.array_equal(frame, FRAMES[0])
        assert np.array_equal(labels, mask[0])
