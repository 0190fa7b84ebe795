import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from support import tiny
from urma.adapt.picks.metadata import write_bare
from urma.data.images import read_frame

SECRET = "Elm Street 7"


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.jpg", "JPEG"),
        ("a.jpeg", "MPO"),
        ("a.png", "PNG"),
        ("a.png", "JPEG"),
        ("a.webp", "WEBP"),
        ("a.tif", "TIFF"),
    ],
)
def test_a_copy_has_the_upright_pixels_and_nothing_else(tmp_path, name, form, orientation):
    picture, tags, text = Image.fromarray(tiny.scene(np.random.default_rng(0))[0]), Image.Exif(), PngInfo()
    tags.update({0x0112: orientation, 0x010F: SECRET, 0x8825: {1: "N", 2: (10.0, 20.0, 30.0)}})
    text.add_text("Location", SECRET)
    more = {"save_all": True, "append_images": [picture]} if form == "MPO" else {"progressive": True}
    notes = dict.fromkeys(("comment", "xmp", "icc_profile"), SECRET.encode())
    picture.save(source := tmp_path / name, form, exif=tags.tobytes(), pnginfo=text, **notes, **more)
    source.write_bytes(source.read_bytes() + SECRET.encode())
    frame = read_frame(source)

    copy = write_bare(tmp_path / "out" / name, frame, source)
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.name == ("a.png" if orientation > 1 and ".j" in name else name)
    assert SECRET.encode() not in copy.read_bytes()
    with Image.open(copy) as image:
        assert np.array_equal(image, frame)
        assert not {0x0112, 0x010F, 0x8825} & image.getexif().keys()
