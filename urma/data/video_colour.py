"""A decoded picture as 8-bit sRGB, which is what networks were trained on, however it was coded.

HDR is mapped as ITU-R BT.2408 has it: its reference white becomes white, and what is brighter is squeezed in.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame

# Codes of ITU-T H.273.
_UNSPECIFIED, _BT2020, _DCI_P3, _DISPLAY_P3, _PQ, _HLG = 2, 9, 11, 12, 16, 18
_RESERVED, _YCGCO, _CONSTANT_LUMINANCE = 3, 8, 10  # matrices that FFmpeg's converter refuses
UNREAD_MATRICES = {
    11: "SMPTE ST 2085", 12: "a matrix derived from its primaries", 13: "a matrix derived from its primaries",
    14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro",
}  # fmt: skip
_FULL_RANGE = 2
_OF_RED, _OF_BLUE = 0.2627, 0.0593  # in BT.2020's luminance

_FROM_P3 = (1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0982)
_TO_SRGB = {
    _BT2020: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    _DCI_P3: _FROM_P3,
    _DISPLAY_P3: _FROM_P3,
}
_WHITE_NITS, _WHITE_SIGNAL = 203, 0.75  # in PQ and in HLG
_KNEE = 0.8  # of white's light. What is darker keeps its colour exactly
_TOP = 2**16 - 1
_ROWS = 32  # at a time, so that the floats stay in the processor's cache


def to_srgb(picture: Any) -> Frame:
    """By the picture's own tags. With none it is BT.601 in the limited range, as FFmpeg and OpenCV assume."""
    transfer, primaries = int(picture.color_trc), int(picture.color_primaries)
    if picture.colorspace == _RESERVED:
        picture.colorspace = _UNSPECIFIED
    if (hdr := transfer in (_PQ, _HLG)) or picture.colorspace == _CONSTANT_LUMINANCE:
        primaries = _BT2020 if primaries == _UNSPECIFIED else primaries
        if picture.colorspace == _UNSPECIFIED:
            picture.colorspace = _BT2020
    plain = not hdr and primaries not in _TO_SRGB
    if picture.colorspace in (_YCGCO, _CONSTANT_LUMINANCE):
        signal = _unmixed(picture)
        if plain:
            return (signal >> 8).astype(np.uint8)
    elif plain:
        return picture.to_ndarray(format="rgb24")
    else:
        signal = picture.to_ndarray(format="rgb48le")
    matrix = np.array(_TO_SRGB.get(primaries, np.eye(3)), np.float32).T
    frame = np.empty(signal.shape, np.uint8)
    for top in range(0, len(frame), _ROWS):
        light = _light(transfer).take(signal[top : top + _ROWS]) @ matrix
        if hdr:
            _squeeze(light)
        frame[top : top + _ROWS] = _srgb().take((light.clip(0, 1) * _TOP).astype(np.uint16))
    return frame


def _unmixed(picture: Any) -> NDArray[np.uint16]:
    """The 16-bit R'G'B' of a picture in YCgCo or constant luminance, by the equations of ITU-T H.273."""
    matrix, picture.colorspace = picture.colorspace, _UNSPECIFIED  # so that FFmpeg only widens the planes
    planes = picture.reformat(format="yuv444p16le").planes
    luma, first, second = (
        np.frombuffer(plane, "<u2").reshape(plane.height, -1)[:, : plane.width].astype(np.float32)
        for plane in planes
    )
    black, span, swing = (
        (0, _TOP, _TOP) if picture.color_range == _FULL_RANGE else (16 << 8, 219 << 8, 224 << 8)
    )
    luma, first, second = (luma - np.float32(black)) / np.float32(span), first - 2**15, second - 2**15
    if matrix == _YCGCO:
        rgb = luma + (second - first) / span, luma + first / span, luma - (first + second) / span
    else:
        rgb = _from_constant_luminance(luma, first / swing, second / swing, int(picture.color_trc))
    return (np.dstack(rgb).clip(0, 1) * _TOP).round().astype(np.uint16)


def _from_constant_luminance(luma: Any, cb: Any, cr: Any, transfer: int) -> tuple[Any, Any, Any]:
    """Luminance was summed in linear light, so green is found there. Each sign of chroma has its scale."""
    levels = np.linspace(0, 1, _TOP + 1)
    if transfer in (_PQ, _HLG):
        curve = _light(transfer) / _light(transfer)[-1]
    else:  # the camera's curve of BT.709 and BT.2020
        curve = np.where(levels < 0.081, levels / 4.5, ((levels + 0.099) / 1.099) ** (1 / 0.45))

    def primary(chroma: Any, share: float) -> Any:
        below, above = np.interp(1 - share, curve, levels), 1 - np.interp(share, curve, levels)
        return luma + 2 * chroma * np.where(chroma <= 0, below, above)

    def light(signal: Any) -> Any:
        return curve.take((signal.clip(0, 1) * _TOP).round().astype(np.uint16))

    red, blue = primary(cr, _OF_RED), primary(cb, _OF_BLUE)
    green = (light(luma) - _OF_RED * light(red) - _OF_BLUE * light(blue)) / (1 - _OF_RED - _OF_BLUE)
    return red, np.interp(green, curve, levels), blue


def _squeeze(light: NDArray[np.float32]) -> None:
    """Bring the highlights under 1, in place. A pixel's channels shrink alike, which keeps its hue."""
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(_KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    light *= ((_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak)[..., np.newaxis]


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit signal, its linear light, where white is 1."""
    signal = np.linspace(0, 1, _TOP + 1)
    if transfer == _HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991) / 0.17883) + 0.28467) / 12)
        light /= light[round(_WHITE_SIGNAL * _TOP)]
    elif transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _srgb() -> NDArray[np.uint8]:
    """For each 16-bit level of light, its sRGB value."""
    light = np.linspace(0, 1, _TOP + 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)
