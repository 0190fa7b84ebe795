import shutil
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from urma.data import resample
from urma.data.images import RESIZES, Size, resize_frame, resize_labels

sizes = st.builds(Size, st.integers(1, 150), st.integers(1, 150))
built = pytest.mark.skipif(not resample.is_built(), reason="urma was installed with no C compiler")


@settings(max_examples=400)
@given(sizes, sizes, st.sampled_from(list(RESIZES)), st.booleans())
@example(Size(1226, 370), Size(896, 272), "bilinear", False)
@example(Size(2048, 1024), Size(1024, 512), "bicubic", True)
@example(Size(2, 300), Size(1, 299), "bilinear", False)
def test_a_resized_frame_has_pillows_bytes(source, target, kind, harsh):
    frame = np.random.default_rng(source).integers(0, 256, (source.height, source.width, 3), np.uint8)
    frame = (frame // 128 * 255 if harsh else frame)[::-1]  # harsh edges make bicubic overshoot
    expected = np.asarray(Image.fromarray(frame).resize(target, RESIZES[kind]))
    np.testing.assert_array_equal(resize_frame(frame, target, kind), expected, strict=True)


@settings(max_examples=400)
@given(sizes, sizes)
@example(Size(896, 272), Size(1226, 370))
def test_resized_labels_have_pillows_bytes(source, target):
    labels = np.random.default_rng(source).integers(0, 256, source, np.uint8).T
    expected = np.asarray(Image.fromarray(labels).resize(target, Image.Resampling.NEAREST))
    np.testing.assert_array_equal(resize_labels(labels, target), expected, strict=True)


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("cc"), reason="there is no C compiler")
def test_a_camera_frame_takes_the_fast_loops(monkeypatch):
    monkeypatch.delattr(Image.Image, "resize")
    assert resize_frame(np.full((370, 1226, 3), 7, np.uint8), Size(896, 272)).mean() == 7


def test_without_the_loops_pillow_gives_the_same(monkeypatch):
    frame = np.random.default_rng(0).integers(0, 256, (37, 122, 3), np.uint8)
    fast = resize_frame(frame, Size(89, 27))
    monkeypatch.setattr(resample, "_loops", None)
    np.testing.assert_array_equal(resize_frame(frame, Size(89, 27)), fast, strict=True)


@built
@pytest.mark.parametrize(("source", "target"), [(9, 4), (8, 5)])
def test_the_loops_refuse_a_table_for_other_images(source, target):
    table = resample.weights(source, target, "bilinear")
    with pytest.raises(ValueError, match="do not fit"):
        resample._loops.resample(np.zeros((8, 8, 3), np.uint8), np.zeros((4, 4, 3), np.uint8), table, table)
