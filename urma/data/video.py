"""Video: reading it as upright RGB frames, and writing H.264."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from urma.data.images import MAX_PIXELS, Frame, Size
from urma.data.video_colour import UNREAD_MATRICES, to_srgb
from urma.errors import InputError, UsageError, require
from urma.system.files import existing_file, replacing
from urma.system.progress import log

VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv",
    ".flv", ".3gp", ".h264", ".h265", ".hevc",
)  # fmt: skip
DEFAULT_RATE = 1.0  # frames that adaptation takes from each second
_USUAL_RATE = Fraction(25)  # for a stream that states none
_TICK = Fraction(1, 90_000)
_EXACT_LENGTH = ("mov", "matroska")  # FFmpeg may only estimate the length of other containers
_SLACK_SECONDS = 0.25
_H264 = {"crf": "20", "preset": "superfast"}
_NO_DELAY = {"tune": "zerolatency"}
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
# For a video that Python has opened: FFmpeg may open nothing more, whatever a playlist in disguise names.
NOTHING_ELSE = {"protocol_whitelist": "none"}


class Video(NamedTuple):
    """What a file's header says of one picture stream."""

    rate: Fraction  # frames a second, on average
    frames: int | None
    comment: str
    size: Size  # as stored, before any turn
    seconds: float | None
    stream: int  # FFmpeg's number for it
    start: float = 0.0  # the first frame's time, in a container whose timeline runs from zero

    def frames_at(self, rate: float) -> int | None:
        """About how many frames `read_video` gives at this rate."""
        return math.ceil(self.seconds * min(rate, float(self.rate))) if self.seconds else None


class TimedFrame(NamedTuple):
    frame: Frame
    seconds: float  # since the first frame; always more than the last frame's
    pixel_aspect: Fraction = Fraction(1)  # the width of a pixel on the screen, over its height


class Picture(NamedTuple):
    """A frame as it was decoded. Converting it is left to `shown`, so that a skipped one costs less."""

    decoded: Any
    seconds: float
    pixel_aspect: Fraction
    matrix: tuple[int, ...]

    def shown(self) -> TimedFrame:
        return _upright(TimedFrame(to_srgb(self.decoded), self.seconds, self.pixel_aspect), *self.matrix)


def sampling_rate(rate: float | None) -> float:
    if rate is not None and not 0 < rate <= 1000:
        raise UsageError(f"--video-rate is {rate}. Give frames for each second, above 0 and up to 1000.")
    return float(rate or DEFAULT_RATE)


def describe_video(path: Path) -> Video:
    """Its main stream."""
    with _opened(path) as (container, stream):
        return _described(container, stream)


def describe_streams(path: Path) -> list[Video]:
    """The main stream, and then any other camera's. Cover art and thumbnails are no camera."""
    with _opened(path) as (container, main):
        found, kinds = [main], type(main.disposition)
        for stream in container.streams.video:
            if stream is main or stream.disposition & (kinds.attached_pic | kinds.still_image):
                continue
            if stream.codec_context and stream.width:
                found.append(stream)
            else:
                log.warning(f"Left out stream {stream.index} of {path}, which FFmpeg cannot decode.")
        return [_described(container, stream) for stream in found]


def read_video(path: Path, rate: float | None = None, index: int | None = None) -> Iterator[TimedFrame]:
    """Every frame of the stream `index` or the main one, or at most `rate` a second, as a player shows it.

    A file that is damaged or cut short gives the frames before the fault, and then an InputError.
    """
    with _opened(path, index) as (container, stream):
        for picture in sampled(decode(path, container, stream), rate):
            yield picture.shown()


def sampled(pictures: Iterator[Picture], rate: float | None) -> Iterator[Picture]:
    """At most `rate` of them a second, or all."""
    last_slot = -1
    for count, picture in enumerate(pictures):
        # Some containers round times to 1 ms.
        slot = math.floor((picture.seconds + 1e-3) * rate) if rate else count
        if slot > last_slot:
            last_slot = slot
            yield picture


def decode(name: object, container: Any, stream: Any, *, live: bool = False) -> Iterator[Picture]:
    """The pictures of an open stream. A live one may be joined midway or lose packets, which is no fault."""
    stream.thread_type = "AUTO"  # PyAV's default shares out slices alone, and most videos have one a frame
    matrix, aspect = None, stream.sample_aspect_ratio or Fraction(1)
    for seconds, picture in _timed(_decoded(name, container, stream, live), frame_rate(stream)):
        _check_size(name, picture)
        if coding := UNREAD_MATRICES.get(int(picture.colorspace)):
            raise InputError(
                f"{name} has its colours as {coding}, which urma cannot read. Convert to BT.709."
            )
        matrix = matrix or _display_matrix(picture)
        yield Picture(picture, seconds, aspect, matrix)
    if matrix is None:
        raise InputError(f"{name} has no frames in stream {stream.index}. Replace or remove it.")


def picture_stream(name: object, container: Any, index: int | None = None) -> Any:
    """That stream of an open container, or its main one."""
    stream = container.streams.best("video") if index is None else container.streams[index]
    if stream is None or stream.codec_context is None:
        raise InputError(f"{name} has no pictures that FFmpeg can decode. Replace or remove it.")
    _check_size(name, stream.codec_context)
    return stream


@contextmanager
def write_video(
    path: Path, rate: Fraction, comment: str = "", *, live: bool = False
) -> Iterator[Callable[[TimedFrame], None]]:
    """A function that adds a frame to an MP4 file. The file appears when the block succeeds.

    What is `live` cannot be recorded again, so its file grows in place, in fragments that outlast a crash.
    """
    av = import_av(path)
    with (
        nullcontext(path) if live else replacing(path) as draft,
        draft.open("xb", buffering=0) as file,
        av.open(file, "w", format="mp4", options=_FRAGMENTS if live else {}) as container,
    ):
        container.metadata["comment"] = comment
        stream = container.add_stream("libx264", rate, options=_H264 | (_NO_DELAY if live else {}))
        codec = stream.codec_context

        def add(timed: TimedFrame) -> None:
            if not codec.is_open:
                codec.width, codec.height = size = Size.of(timed.frame)
                codec.pix_fmt = "yuv444p" if size.width % 2 or size.height % 2 else "yuv420p"
                codec.time_base, codec.sample_aspect_ratio = _TICK, timed.pixel_aspect
                codec.colorspace = codec.color_primaries = codec.color_trc = 1  # BT.709
                codec.thread_type = "SLICE" if live else "AUTO"
            picture = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(timed.frame), "rgb24").reformat(
                codec.width, codec.height, codec.pix_fmt, dst_colorspace="itu709", dst_color_range="MPEG"
            )
            picture.pts, picture.time_base = round(timed.seconds / _TICK), _TICK
            container.mux(stream.encode(picture))

        yield add
        container.mux(stream.encode())


def import_av(name: object) -> Any:
    require("video", f"The video {name}", "av")
    import av

    return av


@contextmanager
def _opened(path: Path, index: int | None = None) -> Iterator[tuple[Any, Any]]:
    """The container and that stream, or its main one. A failure inside the block names the file too."""
    av = import_av(path)
    try:
        with (
            existing_file(path, "video").open("rb") as file,
            av.open(file, metadata_errors="replace", options=NOTHING_ELSE) as container,
        ):
            yield container, picture_stream(path, container, index)
    except PermissionError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path} is damaged or is no video ({error.strerror}). Replace it.") from None


def _described(container: Any, stream: Any) -> Video:
    size, comment = Size(stream.width, stream.height), container.metadata.get("comment", "")
    seconds, start = (container.duration or 0) / 10**6, 0.0
    if container.format.name.startswith(_EXACT_LENGTH):
        # FFmpeg leaves the start of a very short video open.
        first = next(container.demux(stream)).pts if stream.start_time is None else stream.start_time
        start = max(0.0, float((first or 0) * stream.time_base))
    if seconds and container.format.name.startswith("matroska"):
        seconds = max(0.0, _stated_end(container) - start)
    return Video(
        frame_rate(stream), stream.frames or None, comment, size, seconds or None, stream.index, start
    )


def _check_size(name: object, picture: Any) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise InputError(f"{name} has frames of over {MAX_PIXELS // 10**6} million pixels. Scale it.")


def frame_rate(stream: Any) -> Fraction:
    return stream.average_rate or stream.guessed_rate or _USUAL_RATE


def _stated_end(container: Any) -> float:
    """Some writers state a length and others the last time, which differ if the video starts above zero."""
    start, duration = max(0, container.start_time or 0), container.duration or 0
    return (duration if duration > start or not duration else start + duration) / 10**6


def _decoded(name: object, container: Any, stream: Any, live: bool) -> Iterator[Any]:
    """The pictures. FFmpeg takes the end of a file that was cut short for the end of the video."""
    av = import_av(name)
    reached, exact = 0.0, container.format.name.startswith(_EXACT_LENGTH)

    def pictures(packet: Any) -> Iterator[Any]:
        with suppress(*[av.InvalidDataError] * live):
            for picture in stream.decode(packet):
                if container.format.name == "avi":  # it stores no display times, and FFmpeg guesses badly
                    picture.pts = picture.dts
                picture.time_base = stream.time_base
                yield picture

    try:
        for packet in container.demux() if exact else container.demux(stream):  # sound adds to the length
            if packet.pts is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream:
                yield from pictures(packet)
    except av.FFmpegError:
        with suppress(av.FFmpegError):
            yield from pictures(None)  # the good ones that the decoder's threads still hold
        raise
    stated, slack = _stated_end(container), max(_SLACK_SECONDS, float(2 / frame_rate(stream)))
    if exact and reached < stated - slack:
        raise InputError(f"{name} is cut short: it ends at {reached:.1f} s of {stated:.1f} s. Copy it again.")


def _timed(pictures: Iterator[Any], rate: Fraction) -> Iterator[tuple[float, Any]]:
    """Each picture's time. One that has none, or whose time runs backwards, follows the last at `rate`."""
    seconds, latest = 0.0, None
    for index, picture in enumerate(pictures):
        stamp = picture.time
        if index:
            known = stamp is not None and latest is not None and stamp - latest > _TICK
            seconds += stamp - latest if known else float(1 / rate)
        latest = stamp
        yield seconds, picture


def _display_matrix(picture: Any) -> tuple[int, ...]:
    """(a, b, c, d), where the pixel at (x, y) is shown at (ax + cy, bx + dy)."""
    stored = picture.side_data.get("DISPLAYMATRIX")
    return (1, 0, 0, 1) if stored is None else tuple(np.frombuffer(stored, np.int32)[[0, 1, 3, 4]].tolist())


def _upright(timed: TimedFrame, a: int, b: int, c: int, d: int) -> TimedFrame:
    frame, seconds, aspect = timed
    across, down = a, d
    if abs(b) > abs(a):
        frame, aspect, across, down = frame.swapaxes(0, 1), 1 / aspect, c, b
    frame = frame[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return TimedFrame(np.ascontiguousarray(frame), seconds, aspect)
