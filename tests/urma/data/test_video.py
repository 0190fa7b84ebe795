import sys
import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from support.graphs import random_frame
from support.videos import corner_frame, write_cameras, write_clip
from urma.data.images import Size
from urma.data.video import TimedFrame, describe_streams, describe_video, read_video, write_video
from urma.errors import InputError, UnavailableError

FRAMES = [corner_frame(index) for index in range(12)]


@pytest.mark.parametrize("name", ["a.mp4", "12:30 東京.MOV", "a.mkv", "a.avi", "a.ts"])
def test_every_frame_comes_in_order_with_its_time(cwd, name):
    found = list(read_video(write_clip(Path(name), FRAMES)))
    assert np.array_equal([timed.frame for timed in found], FRAMES)
    assert [timed.seconds for timed in found] == pytest.approx(np.arange(12) / 10)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_frames_that_are_stored_out_of_order_keep_their_times(tmp_path, name):
    path = write_clip(tmp_path / name, FRAMES, coding={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    assert [timed.seconds for timed in read_video(path)] == pytest.approx(np.arange(12) / 10)


def test_a_stream_with_no_timestamps_is_timed_by_its_rate(tmp_path):
    path = write_clip(tmp_path / "raw.h264", FRAMES, rate=25)
    assert [timed.seconds for timed in read_video(path)] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_phone_video_is_read_as_it_is_shown(tmp_path, quarters, mirrored):
    shown = np.rot90(FRAMES[1], quarters)
    path = write_clip(tmp_path / "a.mp4", FRAMES[:2], turn=(90 * quarters, mirrored), aspect=Fraction(4, 3))
    last = list(read_video(path))[-1]
    assert np.array_equal(last.frame, np.fliplr(shown) if mirrored else shown)
    assert last.pixel_aspect == (Fraction(3, 4) if quarters % 2 else Fraction(4, 3))


@pytest.mark.parametrize(("rate", "kept"), [(2, [0, 5, 10]), (4, [0, 3, 5, 8, 10]), (99, range(12))])
def test_frames_can_be_sampled_at_a_rate(tmp_path, rate, kept):
    found = [timed.frame for timed in read_video(write_clip(tmp_path / "a.mkv", FRAMES), rate)]
    assert np.array_equal(found, [FRAMES[index] for index in kept])


@pytest.mark.parametrize(("name", "options"), [("a.mkv", None), ("a.mp4", {"movflags": "faststart"})])
def test_a_file_that_is_cut_short_gives_its_good_frames_and_then_an_error(tmp_path, name, options):
    frames = [random_frame(seed, Size(32, 32)) for seed in range(20)]
    path = write_clip(tmp_path / name, frames, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    found = []
    with pytest.raises(InputError, match=name):
        found.extend(timed.frame for timed in read_video(path))
    assert len(found) >= 7
    assert np.array_equal(found[:7], frames[:7])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mkv", None), ("a.mp4", None), ("a.mp4", {"movflags": "frag_keyframe+delay_moov"})],
)
def test_a_video_that_starts_above_zero_is_whole(tmp_path, name, options):
    path = write_clip(tmp_path / name, FRAMES, stamps=range(100_000, 101_200, 100), options=options)
    assert [timed.seconds for timed in read_video(path)] == pytest.approx(np.arange(12) / 10)
    assert describe_video(path).start == 100
    assert describe_video(path).seconds == pytest.approx(1.2, abs=0.11)


def test_a_playlist_in_disguise_reads_no_other_file(cwd):
    write_clip(Path("private.mkv"), FRAMES)
    Path("list.mp4").write_text("ffconcat version 1.0\nfile private.mkv\n")
    with pytest.raises(InputError, match="is no video"):
        next(read_video(Path("list.mp4")))


def test_a_live_video_plays_although_it_was_never_finished(tmp_path):
    with write_video(tmp_path / "a.mp4", Fraction(10), live=True) as add:
        for index in range(35):
            add(TimedFrame(FRAMES[0], index / 10))
        (tmp_path / "crashed.mp4").write_bytes((tmp_path / "a.mp4").read_bytes())
    assert [len(list(read_video(tmp_path / name))) for name in ("crashed.mp4", "a.mp4")] == [30, 35]


def test_every_camera_is_a_stream_and_cover_art_is_none(tmp_path):
    clips = FRAMES[:2], [corner_frame(index, 32, 16) for index in range(2)]
    path = write_cameras(tmp_path / "a.mp4", *clips)
    streams = sorted(describe_streams(path), key=lambda one: one.stream)
    for one, clip in zip(streams, clips, strict=True):
        assert np.array_equal([timed.frame for timed in read_video(path, index=one.stream)], clip)
    with av.open(path) as old, av.open(tmp_path / "b.mp4", "w") as new:
        pictures = new.add_stream_from_template(old.streams[0])
        cover = new.add_stream("png", width=48, height=32, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        new.mux([*cover.encode(av.VideoFrame.from_ndarray(FRAMES[0])), *cover.encode()])
        for packet in filter(lambda packet: packet.size, old.demux(old.streams[0])):
            packet.stream = pictures
            new.mux(packet)
    with av.open(tmp_path / "b.mp4") as covered:
        assert len(covered.streams.video) == 2
    assert [one.stream for one in describe_streams(tmp_path / "b.mp4")] == [0]


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    with wave.open(str(tmp_path / "sound.avi"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    for name in ("empty.mp4", "page.mp4", "sound.avi", "absent.mp4"):
        with pytest.raises(InputError, match=name):
            next(read_video(tmp_path / name))


def test_without_pyav_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnavailableError, match=r"urma\[video\]"):
        describe_video(tmp_path / "a.mp4")


@pytest.mark.parametrize("size", [(48, 32), (47, 33)])
def test_a_written_video_keeps_size_colours_shape_and_uneven_times(tmp_path, size):
    frame, times = corner_frame(0, *size), [0, 0.1, 0.15, 0.9, 1.0]
    with write_video(tmp_path / "a.mp4", Fraction(10), "ours") as add:
        for seconds in times:
            add(TimedFrame(frame, seconds, Fraction(4, 3)))
    found = list(read_video(tmp_path / "a.mp4"))
    assert [timed.seconds for timed in found] == pytest.approx(times)
    assert (found[-1].frame.shape, found[-1].pixel_aspect) == (frame.shape, Fraction(4, 3))
    assert found[-1].frame[[2, 24], [2, 32]] == pytest.approx(frame[[2, 24], [2, 32]].astype(int), abs=5)
    assert describe_video(tmp_path / "a.mp4")[1:4] == (5, "ours", size)


def test_an_interrupted_video_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "a.mp4", Fraction(10)) as add:
        add(TimedFrame(FRAMES[0], 0))
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
