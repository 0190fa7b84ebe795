"""Live sources, served on the loopback address. The graph names each pixel's brightest channel."""

import base64
import io
import os
import sys
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.graphs import INFO, brightest, write_onnx
from support.streams import FRAMES, RATE, Stream, rtsp_camera, serving, transport_stream
from support.videos import write_clip
from urma.data.images import Size
from urma.data.video import read_video
from urma.errors import InputError
from urma.runtime import Segmenter, live, pipes, predict, read_frames
from urma.runtime.addresses import parse_address

PIECES = transport_stream(FRAMES)
SECRET = "hunter2"


@pytest.fixture
def model(cwd):
    return write_onnx(cwd / "model.onnx", replace(INFO, size=Size(48, 32)))


@pytest.fixture
def slow(monkeypatch):
    """A network that takes longer over a frame than the camera does."""
    turn = threading.Lock()

    def run(self, *given, real=Segmenter.run):
        with turn:
            time.sleep(2 / RATE)
        return real(self, *given)

    monkeypatch.setattr(Segmenter, "run", run)
    monkeypatch.setattr(live, "_GRACE_SECONDS", 0.05)


def numbers(folder):
    """Of the masks, each of which must be its own frame's."""
    found = {int(path.stem[6:]): np.array(Image.open(path)) for path in folder.iterdir()}
    assert all(np.array_equal(mask, brightest(FRAMES[at % len(FRAMES)])) for at, mask in found.items())
    return sorted(found)


def piped(monkeypatch, pieces):
    def feed():
        with io.FileIO(sink, "w") as file:
            file.writelines(pieces)

    source, sink = os.pipe()
    threading.Thread(target=feed, daemon=True).start()
    monkeypatch.setattr(sys, "stdin", io.FileIO(source, closefd=False))


def test_an_rtsp_camera_gets_its_password_and_nothing_else_does(model, caplog):
    caplog.set_level("DEBUG")
    with serving(rtsp_camera) as server:
        url = f"rtsp://me:{SECRET}@{server.host}/{SECRET}?token={SECRET}"
        result = predict(model, url, "out", write=["index", "overlay"], duration=0.5)
    assert base64.b64encode(f"me:{SECRET}".encode()).decode() in server.requests[-2]
    folder, video = result.written[name := f"rtsp://{server.host}"]
    assert len(numbers(folder)) == len(list(read_video(video))) == result.frames > 0
    assert (result.failed, 23 <= result.frames + result.dropped[name] <= 26) == ({}, True)
    written = [path.read_bytes() for path in Path("out").rglob("*.*")]
    assert SECRET not in f"{caplog.text} {result} {written}"


@pytest.mark.parametrize("head", ["401 Unauthorized", "200 OK"])
def test_a_source_that_cannot_be_read_fails_at_once_and_shows_no_secret(head):
    with serving(Stream([b"<html>"], head=head)) as server, pytest.raises(InputError) as caught:
        next(read_frames(f"http://me:{SECRET}@{server.host}/?token={SECRET}"))
    assert f"http://{server.host} cannot be read" in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("RTSP://me:hun@ter2@cam.test:554/a", "rtsp://cam.test:554"),
        (Path("rtsp://me:hunter2@cam.test/a"), "rtsp://cam.test"),
        ("rtsp://me:2/hunter2@cam.test/a", "rtsp://…"),
        ("rtsp://me:hunter2", "rtsp://…"),
        ("https://cam.test/a?token=a@hunter2", "https://…"),
        ("srt://[::1]:9000?passphrase=hunter2", "srt://[::1]:9000"),
        ("rtmp://cam.test/live/hunter2", "rtmp://cam.test"),
        ("camera:0", "camera:0"),
        ("/dev/video2", "/dev/video2"),
    ],
)
def test_only_the_host_of_an_address_is_shown(given, name):
    address = parse_address(given)
    assert (str(address), "ter2" in repr(address)) == (name, False)


def test_a_file_with_a_name_like_an_address_is_a_file(cwd):
    Path("12:30@home.mp4").touch()
    assert [parse_address(name) for name in ("12:30@home.mp4", "./-", "C:/a.mp4")] == [None] * 3


def test_a_slow_model_drops_late_frames_counts_them_and_reaches_the_newest(model, slow):
    with serving(Stream(PIECES, pause=1 / RATE)) as server:
        result = predict(model, f"http://{server.host}", "out", reconnect=0)
    [(folder,)], [dropped] = result.written.values(), result.dropped.values()
    assert (len(numbers(folder)) + dropped, numbers(folder)[-1], result.failed) == (40, 39, {})
    assert dropped > 0


def test_a_file_on_a_server_loses_no_frame_and_ends(model, slow):
    with serving(Stream(PIECES[:20], length=sum(map(len, PIECES[:20])))) as server:
        result = predict(model, f"http://{server.host}/drive.ts", "out")
    assert (result.frames, result.failed, len(server.requests)) == (20, {}, 1)


def test_a_stream_that_ends_or_falls_silent_is_joined_again_until_it_stays_away(model, monkeypatch, caplog):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.01)
    with serving(
        Stream(PIECES), Stream([], head="503 Busy"), Stream([], then="stall"), Stream(PIECES)
    ) as server:
        result = predict(
            model, name := f"http://{server.host}", "out", write=["index", "colour"], reconnect=1
        )
    folder, video = result.written[name]
    assert (numbers(folder)[-1], result.frames + result.dropped[name]) == (79, 80)
    assert len(list(read_video(video))) == result.frames
    assert "did not come back within 1 s" in result.failed[name]
    assert caplog.text.count("Connecting again") == 2


def test_several_cameras_run_together_and_keep_their_results_apart(model):
    together = threading.Barrier(2, timeout=20)

    def camera(client):
        together.wait()
        Stream(PIECES)(client)

    with serving(camera, camera) as server:
        result = predict(model, [f"http://{server.host}/{at}" for at in "ab"], "out", reconnect=0)
    assert set(result.written) == {f"http://{server.host}", f"http://{server.host} (2)"}
    assert [numbers(folder)[-1] for folder in Path("out").iterdir()] == [39, 39]


@pytest.mark.parametrize("playlist", ["hls", "concat", "redirection"])
@pytest.mark.parametrize("way", ["http", "-"])
def test_a_playlist_reads_no_local_file(cwd, monkeypatch, playlist, way):
    path = write_clip(cwd / "private.ts", FRAMES[:5])
    hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{path}\n#EXT-X-ENDLIST\n"
    text = (hls if playlist == "hls" else "ffconcat version 1.0\nfile private.ts\n").encode()
    piped(monkeypatch, [text])
    head = f"302 Found\r\nLocation: file://{path}" if playlist == "redirection" else "200 OK"
    with serving(Stream([text], head=head)) as server, pytest.raises(InputError):
        next(read_frames(f"http://{server.host}/a.m3u8" if way == "http" else way))


def test_a_playlist_of_segments_on_the_server_is_read():
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.8,\n0.ts\n#EXT-X-ENDLIST\n"
    with serving(
        Stream([playlist], length=len(playlist)), Stream(PIECES, length=sum(map(len, PIECES)))
    ) as server:
        assert np.array_equal([one.frame for one in read_frames(f"http://{server.host}/a.m3u8")], FRAMES)


def test_a_recording_on_standard_input_loses_no_frame(model, slow, monkeypatch):
    monkeypatch.setattr(pipes, "_WINDOW_SECONDS", 0.1)
    piped(monkeypatch, PIECES[:20])
    result = predict(model, "-", "out")
    assert numbers(*result.written["standard input"]) == list(range(20))


def test_a_pipe_is_live_once_its_video_arrives_at_the_speed_that_it_plays_at(monkeypatch):
    def is_live(pace):
        source, sink = os.pipe()
        pipe, clock[0] = pipes.Pipe(source, threading.Event()), 0
        for second in range(5):
            clock[0] = pace * second
            os.write(sink, b"x")
            assert pipe.read(9) == b"x"
            found = pipe.is_live(second)
        os.close(sink)
        return found

    clock = [0]
    monkeypatch.setattr(pipes, "monotonic", lambda: clock[0])
    assert [is_live(pace) for pace in (0, 0.5, 1, 2)] == [False, False, True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="names a Video4Linux device")
def test_a_camera_that_is_not_there_is_named(model):
    assert "plugged in" in predict(model, "/dev/video999", "out").failed["/dev/video999"]
