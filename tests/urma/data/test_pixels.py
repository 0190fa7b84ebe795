import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support.rasters import write_tiff
from urma.data.images import Size, read_frame, read_view, read_written, resize_frame, write_frame
from urma.data.pixels import PixelFormat, ReadingError
from urma.errors import InputError, UsageError
from urma.inspection import inspect

TWELVE = np.random.default_rng(0).integers(0, 4096, (20, 24, 6)).astype(np.uint16)


def floats(channels=3, bits=None):
    return PixelFormat(channels, "float32", bits)


def write_png(path, values, sbit=None):
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    stated = [(b"sBIT", bytes([sbit] * channels))] if sbit else []
    chunks = [(b"IHDR", header), *stated, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    packed = (struct.pack(">I", len(b)) + k + b + struct.pack(">I", zlib.crc32(k + b)) for k, b in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))
    return path


WRITERS = {
    "png": lambda folder, values: write_png(folder / "a.png", values),
    "tiff": lambda folder, values: write_tiff(folder / "a.tif", values),
    "rgb tiff": lambda folder, values: write_tiff(folder / "a.tif", values, photometric="rgb"),
    "packed": lambda folder, values: write_tiff(folder / "a.tif", values, photometric="rgb", compress="lzw"),
    "motorola": lambda folder, values: write_tiff(
        folder / "a.tif", values, photometric="rgb", endianness="big"
    ),
    "planes": lambda folder, values: write_tiff(
        folder / "a.tif", values, photometric="rgb", interleave="band"
    ),
}
FILES = [("png", 1), ("png", 2), ("png", 4), ("tiff", 1), ("tiff", 6), *((kind, 3) for kind in WRITERS)]


@pytest.mark.parametrize(("kind", "channels"), FILES)
def test_twelve_bits_in_sixteen_are_refused_until_the_depth_is_given(tmp_path, kind, channels):
    values = TWELVE[..., :channels]
    path = WRITERS[kind](tmp_path, values)
    with pytest.raises(ReadingError, match=rf"from {values.min()} to {values.max()}.*--bits 12"):
        read_frame(path, floats(channels))
    np.testing.assert_array_equal(np.rint(4095 * read_frame(path, floats(channels, 12))), values)


def test_a_dark_frame_and_a_bright_one_keep_one_scale(tmp_path):
    for name, level in ("dark", 200), ("bright", 4000):
        path = write_png(tmp_path / f"{name}.png", np.full((4, 4, 1), level))
        assert (read_frame(path, PixelFormat(bits=12)) == round(255 * level / 4095)).all()
    with pytest.raises(ReadingError, match="more than 10 bits"):
        read_frame(path, PixelFormat(bits=10))


def test_a_depth_that_the_file_states_is_used(tmp_path):
    grey = TWELVE[..., :1]
    Image.fromarray(grey[..., 0]).save(tmp_path / "most.tif", tiffinfo={281: 4095})
    paths = [
        tmp_path / "most.tif",
        write_png(tmp_path / "low.png", grey, sbit=12),
        write_png(tmp_path / "shifted.png", grey << 4 | grey >> 8, sbit=12),
        write_tiff(tmp_path / "packed.tif", grey, nbits=12),
    ]
    for path in paths:
        np.testing.assert_allclose(read_frame(path, floats(1)), grey / 4095, atol=2e-5)


def test_a_dark_frame_that_may_have_been_shifted_is_not_brightened(tmp_path):
    with pytest.raises(ReadingError, match="--bits 16"):
        read_frame(write_png(tmp_path / "a.png", TWELVE[..., :1] >> 4 << 4, sbit=12))


def test_floats_run_to_one_unless_the_depth_says_otherwise(tmp_path):
    grey = TWELVE[..., 0].astype(np.float32)
    grey[0, 0] = np.nan
    Image.fromarray(grey / 4095).save(tmp_path / "unit.tif")
    Image.fromarray(grey).save(tmp_path / "raw.tif")
    wanted = np.nan_to_num(grey)[..., None] / 4095
    np.testing.assert_array_equal(read_frame(tmp_path / "unit.tif", floats(1)), wanted)
    np.testing.assert_array_equal(read_frame(tmp_path / "raw.tif", floats(1, 12)), wanted)
    for name, bits in ("raw.tif", None), ("unit.tif", 12):
        with pytest.raises(ReadingError, match=r"floating-point.*--bits"):
            read_frame(tmp_path / name, floats(1, bits))


@pytest.mark.parametrize("channels", [1, 5])
def test_no_data_is_black(tmp_path, channels):
    values = TWELVE[..., :channels].copy()
    values[:5] = 65535
    frame = read_frame(write_tiff(tmp_path / "a.tif", values, nodata=65535), floats(channels, 12))
    assert not frame[:5].any()
    assert frame[5:].max() > 0.9


def test_a_fourth_band_is_no_alpha_for_a_network_of_four(tmp_path):
    values = (TWELVE[..., :4] >> 4).astype(np.uint8)
    path = write_tiff(tmp_path / "a.tif", values, photometric="rgb", alpha="unspecified")
    np.testing.assert_array_equal(read_frame(path, PixelFormat(4)), values)
    np.testing.assert_array_equal(read_frame(path), values[..., :3])
    values[..., 3] = 0
    halved = resize_frame(values, Size(12, 10))
    np.testing.assert_array_equal(halved[..., :3], resize_frame(values[..., :3].copy(), Size(12, 10)))


def test_other_channels_than_the_networks_are_named(tmp_path):
    path = write_tiff(tmp_path / "a.tif", TWELVE)
    with pytest.raises(InputError, match="6 channels, and the network takes 3"):
        read_frame(path, floats(3, 12))
    np.testing.assert_array_equal(read_view(path), np.rint(TWELVE[..., :3] / 4095 * 255))


def test_a_narrow_range_is_stretched_for_the_eye_alone(tmp_path):
    path = write_png(tmp_path / "a.png", 30_000 + TWELVE[..., :1] // 16)
    assert np.ptp(read_view(path)) == 255
    assert np.ptp(read_frame(path, floats(1))) < 1 / 255


@pytest.mark.parametrize("channels", [1, 2, 3, 6])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_written_frame_comes_back_exactly(tmp_path, channels, dtype):
    pixels = PixelFormat(channels, dtype, 12)
    frame = pixels.of(TWELVE[..., :channels], "frame")
    path = write_frame(tmp_path / "a.png", frame)
    np.testing.assert_array_equal(read_frame(path, pixels), frame, strict=True)
    np.testing.assert_array_equal(read_written(tmp_path / "a.png"), frame, strict=True)


def test_inspect_names_the_range_until_the_depth_is_given(tmp_path):
    write_png(tmp_path / "a.png", TWELVE[..., :3])
    [problem] = inspect(images=tmp_path).cities[0].problems
    assert "--bits 12" in problem
    assert not inspect(images=tmp_path, bits=12).cities[0].problems
    with pytest.raises(UsageError, match="--bits is 0"):
        inspect(images=tmp_path, bits=0)
