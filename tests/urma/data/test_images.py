import numpy as np
import pytest
from PIL import Image

from support.layouts import save_deep
from urma import InputError, UsageError
from urma.data.images import Size, parse_size, read_frame, resize_frame, resize_labels, write_image

PICTURE = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "png"), ("RGB", "bmp"), ("RGB", "tiff"), ("RGB", "webp"), ("RGBA", "png"), ("CMYK", "tiff")],
)
def test_lossless_forms_give_the_same_frame(tmp_path, mode, suffix):
    Image.fromarray(PICTURE).convert(mode).save(path := tmp_path / f"街 é.{suffix}", lossless=True)
    np.testing.assert_array_equal(read_frame(path), PICTURE, strict=True)


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_grey_of_either_depth_fills_three_channels(tmp_path, dtype, scale):
    Image.fromarray(PICTURE[..., 0].astype(dtype) * scale).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_frame(tmp_path / "a.png"), PICTURE[..., [0, 0, 0]], strict=True)


def test_16_bit_colour_gives_its_8_bit_copy(tmp_path):
    path = save_deep(tmp_path / "a.png", PICTURE.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_frame(path), PICTURE, strict=True)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_phones_jpeg_is_read_upright_in_its_own_colours(tmp_path, mode):
    picture = np.full((16, 32, 3), (200, 40, 90), np.uint8)
    picture[:, 16:] = 10, 220, 130
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture)).convert(mode).save(tmp_path / "a.JPG", exif=exif, subsampling=0)
    np.testing.assert_allclose(read_frame(tmp_path / "a.JPG").astype(int), picture, atol=3)


def test_floating_point_frames_run_from_zero_to_one(tmp_path):
    Image.fromarray(PICTURE[..., 0] / np.float32(255)).save(tmp_path / "a.tiff")
    np.testing.assert_array_equal(read_frame(tmp_path / "a.tiff"), PICTURE[..., [0, 0, 0]], strict=True)


def test_a_palette_frame_is_read_by_colour(tmp_path):
    image = Image.fromarray(np.array([[1, 0]], np.uint8))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.save(tmp_path / "a.png", transparency=bytes([0, 128]))
    assert read_frame(tmp_path / "a.png").tolist() == [[[40, 50, 60], [10, 20, 30]]]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_a_rotated_photo_is_read_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    Image.fromarray(np.rot90(PICTURE)).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read_frame(path), PICTURE)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tiff", "webp"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
@pytest.mark.filterwarnings("ignore:(Corrupt EXIF|Truncated File)")
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    Image.fromarray(PICTURE).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=rf"cut\.{suffix}.*Replace or remove"):
        read_frame(path)


@pytest.mark.parametrize("side", [8001, 14000])
def test_a_huge_image_is_refused(tmp_path, side):
    (tmp_path / "huge.png").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(InputError, match="over 64 million pixels"):
        read_frame(tmp_path / "huge.png")


def test_a_written_image_reads_back(tmp_path):
    write_image(tmp_path / "new" / "a.png", PICTURE)
    np.testing.assert_array_equal(read_frame(tmp_path / "new" / "a.png"), PICTURE)


@pytest.mark.parametrize("size", ["896x272", " 896 X 272 ", "896×272", (896, 272)])
def test_a_size_is_width_then_height(size):
    assert parse_size(size) == Size(width=896, height=272)


@pytest.mark.parametrize("size", ["", "896", "896,272", "-64x64", "15x64", "64x8193", (64, 64, 3)])
def test_a_bad_size_is_a_usage_error(size):
    with pytest.raises(UsageError, match="size"):
        parse_size(size)


def test_shrinking_a_frame_averages_what_it_drops():
    stripes = np.zeros((4, 64, 3), np.uint8)
    stripes[:, ::4] = 200
    np.testing.assert_array_equal(resize_frame(stripes, Size(16, 4))[:, 1:-1], 50)


def test_resized_labels_hold_no_new_class():
    assert resize_labels(np.array([[0, 9]], np.uint8), Size(4, 2)).tolist() == [[0, 0, 9, 9]] * 2
