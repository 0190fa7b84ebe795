"""What a frame may be. Its shape and type are checked here and nowhere else."""

import numpy as np

from urma.data.images import MAX_PIXELS, Frame, Size
from urma.errors import InputError


def checked_frame(frame: object) -> Frame:
    if not isinstance(frame, np.ndarray):
        raise InputError(
            f"The frame is of type {type(frame).__name__}, not a NumPy array. Give an H×W×3 array of uint8, "
            "as numpy.asarray(image.convert('RGB')) makes from a Pillow image."
        )
    if frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"The frame has shape {frame.shape}, not H×W×3. {_reshaping(frame.shape)}")
    if frame.dtype != np.uint8:
        raise InputError(
            f"The frame holds {frame.dtype}. Give uint8 from 0 to 255: the model normalises its own input."
        )
    if frame.size == 0:
        raise InputError(f"The frame is {Size.of(frame)}, so it has no pixels. Check how it was cropped.")
    if frame.size > 3 * MAX_PIXELS:
        raise InputError(f"The frame has over {MAX_PIXELS // 10**6} million pixels. Make it smaller.")
    return frame


def _reshaping(shape: tuple[int, ...]) -> str:
    match shape:
        case (_, _) | (_, _, 1):
            return "Repeat a grey frame three times, with numpy.dstack([frame] * 3)."
        case (_, _, 4):
            return "Drop the alpha channel, with frame[..., :3]."
        case (3, _, _):
            return "Put the channels last, with frame.transpose(1, 2, 0)."
        case (_, _, _, _):
            return "Give one frame at a time, or several to predict."
    return "Give rows, columns, and then red, green and blue."
