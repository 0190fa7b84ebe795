from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.graphs import INFO, brightest, random_frame, shares, write_onnx
from support.rasters import on_a_map, write_tiff
from urma.data import images
from urma.data.images import Size, resize_frame, resize_labels
from urma.data.rasters import check_whole, open_raster
from urma.data.tiles import Tiling
from urma.errors import InputError, UsageError
from urma.runtime import Segmenter, predict, prediction

SOFT = replace(INFO, outputs=("labels", "probabilities"))
TILED = replace(SOFT, tiling=Tiling(INFO.size))
FRAME = random_frame(size=Size(90, 50))
ON = {"backend": "onnxruntime"}


@pytest.mark.parametrize("info", [TILED, replace(TILED, batch=3), SOFT, INFO])
def test_tiles_keep_every_pixel_of_a_large_frame(tmp_path, info):
    with Segmenter(
        write_onnx(tmp_path / "m.onnx", info), tile=None if info.tiling else INFO.size, **ON
    ) as segment:
        np.testing.assert_array_equal(segment(FRAME), brightest(FRAME))
        np.testing.assert_array_equal(list(segment.stream([FRAME[:9]])), [brightest(FRAME[:9])])


def test_frames_are_tiled_at_the_recorded_size_unless_tiles_are_declined(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", replace(SOFT, tiling=Tiling(INFO.size, Size(45, 25))))
    for tile, size in (None, Size(45, 25)), ("none", INFO.size):
        with Segmenter(path, tile=tile, **ON) as segment:
            wanted = resize_labels(brightest(resize_frame(FRAME, size)), Size.of(FRAME))
            np.testing.assert_array_equal(segment(FRAME), wanted)
    with pytest.raises(UsageError, match=r"takes only 23x17, not 32x32\. Export it with that --tile"):
        Segmenter(path, tile="32x32", **ON)


def test_an_8_bit_model_takes_deeper_frames_once_it_knows_their_depth(tmp_path):
    frame, path = random_frame(), write_onnx(tmp_path / "m.onnx")
    deep = np.rint(frame * (4095 / 255)).astype(np.uint16)
    with Segmenter(path, bits=12, **ON) as segment:
        np.testing.assert_array_equal(segment(deep), brightest(frame))
    with Segmenter(path, **ON) as segment, pytest.raises(InputError, match="bits=N"):
        segment(deep)


def test_probabilities_are_written_once_with_the_classes_names(tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "a.png")
    arguments = write_onnx(tmp_path / "m.onnx", TILED), tmp_path / "a.png", tmp_path / "out"
    assert not predict(*arguments, write=["probabilities", "confidence"], **ON).kept
    with np.load(tmp_path / "out/a_probabilities.npz") as written:
        np.testing.assert_allclose(written["probabilities"], shares(FRAME), atol=1e-5)
        assert written["classes"].tolist() == list(INFO.names)
    confidence = np.array(Image.open(tmp_path / "out/a_confidence.png"))
    np.testing.assert_allclose(confidence, 255 * shares(FRAME).max(0), atol=0.51)
    assert predict(*arguments, write="probabilities", **ON).kept == 1
    with pytest.raises(UsageError, match="--probabilities"):
        predict(write_onnx(tmp_path / "hard.onnx"), *arguments[1:], write="probabilities", **ON)


@pytest.mark.parametrize("most_pixels", [10**6, 1000])
def test_a_geotiffs_results_lie_where_it_does(tmp_path, monkeypatch, most_pixels):
    monkeypatch.setattr(images, "MAX_PIXELS", most_pixels)  # below the frame's, it cannot be read whole
    source = write_tiff(tmp_path / "a.tif", FRAME, **on_a_map())
    arguments = write_onnx(tmp_path / "m.onnx", TILED), source, tmp_path / "out"
    written = predict(*arguments, write=["index", "probabilities", "overlay"], opacity=0, **ON).written[
        source
    ]
    for path, wanted in zip(
        written, ([brightest(FRAME)], shares(FRAME), np.moveaxis(FRAME, 2, 0)), strict=True
    ):
        with open_raster(path) as result:
            assert {"crs": result.crs, "transform": result.transform} == on_a_map()
            np.testing.assert_allclose(result.read(), wanted, atol=1e-5)
    assert sorted(tmp_path.glob("out/*")) == sorted(written)
    assert predict(*arguments, **ON).kept == 1


def test_a_geotiff_with_a_palette_is_read_by_colour(tmp_path):
    with open_raster(source := write_tiff(tmp_path / "a.tif", brightest(FRAME), **on_a_map()), "r+") as file:
        file.write_colormap(1, dict(enumerate(INFO.colours)))
    predict(write_onnx(tmp_path / "m.onnx", TILED), source, tmp_path / "out", **ON)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/a.tif"), brightest(FRAME))


def test_a_tiff_that_is_cut_short_leaves_no_result(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    source = write_tiff(tmp_path / "a.tif", FRAME, blockysize=8)
    source.write_bytes(source.read_bytes()[:-3000])
    result = predict(write_onnx(tmp_path / "m.onnx", TILED), source, tmp_path / "out", **ON)
    assert "cannot be read" in result.failed[source]
    assert not list(tmp_path.glob("out/*"))
    with pytest.raises(OSError, match="cut short"):
        check_whole(source)


def test_a_frame_far_larger_than_the_models_own_is_not_shrunk_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "_VIDEO_PIXELS", 1000)
    Image.fromarray(FRAME).save(source := tmp_path / "a.png")
    model = write_onnx(tmp_path / "m.onnx", replace(INFO, origin={"camera_size": "23x17"}))
    assert "--tile 23x17" in predict(model, source, tmp_path / "out", **ON).failed[source]
    assert not predict(model, source, tmp_path / "out", tile="none", **ON).failed
