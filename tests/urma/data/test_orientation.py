import numpy as np
import pytest
from PIL import Image

from support.exports import CLASSES, picture, truth
from urma.data.orientation import turned, undoing
from urma.data.pairs import Pair
from urma.errors import InputError


@pytest.fixture
def read(tmp_path):
    def write(name, pixels, orientation):
        tags = Image.Exif()
        tags[0x0112] = orientation
        Image.fromarray(pixels).save(tmp_path / name, exif=tags, quality=98)
        return tmp_path / name

    def read(frame, tag, labels, label_tag=1):
        stored = np.dstack([turned(frame[..., channel], undoing(tag)) for channel in range(3)])
        pair = Pair(write("a.jpg", stored, tag), write("a.png", labels, label_tag), "auto")
        upright, decoded = pair.read(CLASSES)
        assert np.abs(upright.astype(int) - frame).mean() < 9  # so `turned` agrees with Pillow
        return decoded.labels

    return read


@pytest.mark.parametrize("tag", range(2, 9))
@pytest.mark.parametrize("width", [48, 32])
def test_a_label_meets_its_frame_however_it_was_drawn_and_tagged(read, tag, width):
    frame, upright = picture(0)[:, :width], truth(0)[:, :width]
    for labels in upright, turned(upright, undoing(tag)):
        for own_tag in 1, tag:
            assert np.array_equal(read(frame, tag, labels, own_tag), upright)


def test_where_nothing_tells_the_tag_is_named(read):
    with pytest.raises(InputError, match=r"a\.jpg has an EXIF orientation"):
        read(np.full_like(picture(0), 99), 3, truth(0))
