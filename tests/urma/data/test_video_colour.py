"""The videos here are coded by the standards' own formulas, with no help from FFmpeg's converter."""

import av
import numpy as np
import pytest

from urma.data.video import read_video
from urma.errors import InputError

COLOURS = np.array([(200, 50, 40), (30, 160, 70), (70, 130, 180), (128, 128, 128), (20, 20, 20), (0, 0, 0)])
WEIGHTS = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # of red and blue
FROM_SRGB = {
    1: np.eye(3),
    9: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]),
    12: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
LIGHT = np.where(COLOURS <= 10, COLOURS / 255 / 12.92, ((COLOURS / 255 + 0.055) / 1.055) ** 2.4)


def srgb(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def hlg(light):
    scene = 0.265 * light
    upper = 0.17883 * np.log(np.maximum(12 * scene - 0.28467, 1e-9)) + 0.55991
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def pq(light):
    power = (203 * light / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


TRANSFERS = {1: srgb, 16: pq, 18: hlg}


def mixed(signal, matrix, full):
    """Luma from 0 to 1, and two chroma from -0.5 to 0.5."""
    red, green, blue = signal.T
    if matrix == 8:  # whose chroma has luma's scale
        chroma = np.array([green / 2 - (red + blue) / 4, (red - blue) / 2]) * (1 if full else 219 / 224)
        return green / 2 + (red + blue) / 4, *chroma
    if matrix == 10:  # BT.2020, table 4
        light = np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
        luminance = light @ [0.2627, 0.678, 0.0593]
        luma = np.where(luminance < 0.018, 4.5 * luminance, 1.099 * luminance**0.45 - 0.099)
        cb = (blue - luma) / np.where(blue <= luma, 1.9404, 1.5816)
        return luma, cb, (red - luma) / np.where(red <= luma, 1.7184, 0.9936)
    of_red, of_blue = WEIGHTS[matrix]
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    return luma, (blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)


def read_back(path, light, transfer=1, primaries=1, matrix=1, bits=10, full=False, codec="ffv1", **tags):
    """A flat frame for each colour, as urma reads it."""
    values = np.stack(mixed(TRANSFERS[transfer](light @ FROM_SRGB[primaries].T), matrix, full), 1)
    step = 2 ** (bits - 8)
    values = values * (2**bits - 1 if full else np.array([219, 224, 224]) * step)
    values = (values + np.array([0 if full else 16, 128, 128]) * step).round().astype(f"u{1 + (bits > 8)}")
    form = "yuv420p10le" if bits > 8 else "yuv420p"
    given = {
        "color_trc": transfer,
        "color_primaries": primaries,
        "colorspace": matrix,
        "color_range": 1 + full,
    }
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, rate=1, width=64, height=48, pix_fmt=form, options={"crf": "0"})
        for name, value in (given | tags).items():
            setattr(stream.codec_context, name, value)
        for planes in values:
            frame = av.VideoFrame(64, 48, form)
            for plane, value in zip(frame.planes, planes, strict=True):
                plane.update(np.full(plane.buffer_size // values.itemsize, value))
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return np.array([timed.frame[40, 8] for timed in read_video(path)], int)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    "coding",
    [
        {"transfer": 18, "primaries": 9, "matrix": 9},
        {"transfer": 18, "primaries": 9, "matrix": 9, "codec": "libx264"},
        {"transfer": 18, "primaries": 9, "matrix": 9, "color_primaries": 2, "colorspace": 2},
        {"transfer": 18},
        {"transfer": 16, "primaries": 9, "matrix": 9},
        {"primaries": 9, "matrix": 9},
        {"primaries": 9, "matrix": 10},
        {"primaries": 9, "matrix": 10, "codec": "libx264"},
        {"matrix": 8},
        {"matrix": 8, "bits": 8, "codec": "libx264"},
        {"matrix": 8, "transfer": 18, "primaries": 9},
        {"primaries": 12},
        {},
        {"bits": 8},
        {"bits": 8, "codec": "libx264"},
        {"bits": 8, "matrix": 6},
        {"bits": 8, "matrix": 2, "color_trc": 2, "color_primaries": 2},
    ],
    ids=str,
)
def test_colours_come_out_as_they_went_in(tmp_path, coding, full):
    assert read_back(tmp_path / "a.mkv", LIGHT, full=full, **coding) == pytest.approx(COLOURS, abs=3)


def test_a_matrix_that_is_not_read_is_named_and_not_called_damage(tmp_path):
    with pytest.raises(InputError, match="colours as ICtCp"):
        read_back(tmp_path / "a.mkv", LIGHT, colorspace=14)


@pytest.mark.parametrize("transfer", [16, 18])
def test_white_stays_white_and_highlights_keep_their_order_and_hue(tmp_path, transfer):
    light = np.array([[1, 1, 1], [1.5, 1.5, 1.5], [3, 3, 3], [3, 1.5, 0.3]])
    white, bright, brightest, orange = read_back(tmp_path / "a.mkv", light, transfer, 9, 9)
    assert 240 < white[1] < bright[1] < brightest[1] < 255
    assert orange == pytest.approx(255 * srgb(np.array([1, 0.5, 0.1])), abs=5)
