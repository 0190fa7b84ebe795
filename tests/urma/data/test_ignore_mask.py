import numpy as np
import pytest
from PIL import Image, ImageFilter

from urma.data.ignore_mask import read_mask
from urma.data.images import Size
from urma.errors import InputError

BONNET = np.zeros((96, 128), bool)
BONNET[75:, 13:] = True


def painted(on, off):
    on, off = np.array(on, np.uint8), np.array(off, np.uint8)
    return Image.fromarray(np.where(BONNET[..., None], on, off).squeeze())


def palette():
    image = painted(1, 0)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


def with_a_clear_corner():
    image = painted((255, 255, 255, 255), (0, 0, 0, 255))
    image.paste((255, 255, 255, 0), (0, 0, 20, 20))
    return image


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (Image.fromarray(BONNET), {}),
        (painted(255, 0), {}),
        (painted(1, 0), {}),
        (Image.fromarray(BONNET.astype(np.uint16)), {}),
        (palette(), {}),
        (palette(), {"transparency": 0}),
        (painted((0, 0, 255), (0, 0, 0)), {}),
        (painted((255, 255, 255, 255), (0, 0, 0, 255)), {}),
        (painted((0, 0, 0, 255), (255, 255, 255, 0)), {}),
        (painted((255, 0, 0, 90), (0, 0, 0, 0)), {}),
        (painted((0, 255), (0, 0)), {}),
        (with_a_clear_corner(), {}),
        (painted(255, 0), {"format": "JPEG", "quality": 30}),
    ],
)
def test_every_way_to_save_a_mask_ignores_the_same_pixels(tmp_path, image, options):
    image.save(tmp_path / "mask.png", **options)
    mask = read_mask(tmp_path / "mask.png")
    assert np.array_equal(mask.pixels, BONNET)
    mask.write(tmp_path / "copy.png")
    assert read_mask(tmp_path / "copy.png").digest == mask.digest


def test_a_soft_mask_of_another_size_fits_frames_of_its_shape_alone(tmp_path):
    painted(255, 0).resize((640, 480)).filter(ImageFilter.GaussianBlur(3)).save(tmp_path / "mask.png")
    mask = read_mask(tmp_path / "mask.png")
    assert (mask.at(Size(128, 96)) != BONNET).sum() <= 2
    mask.check_fits([Size(128, 96), Size(1023, 768)])
    with pytest.raises(InputError, match="is 640x480, but there are frames of 96x128"):
        mask.check_fits([Size(128, 96), Size(96, 128)])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (painted(0, 0), "ignores none"),
        (painted((9, 9, 9, 0), (0, 0, 0, 0)), "ignores none"),
        (painted(255, 255), "ignores all"),
        (Image.linear_gradient("L"), "looks like a picture"),
    ],
)
def test_what_marks_no_part_is_refused(tmp_path, image, message):
    image.save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=message):
        read_mask(tmp_path / "mask.png")
