import gc
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest

from support.layouts import save
from support.videos import corner_frame, write_cameras, write_clip
from urma import InputError, UsageError
from urma.adapt.data.frames import Sampling, survey
from urma.data.datasets import find_footage
from urma.data.images import Size, read_frame


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def clip(tmp_path):
    """Three seconds at ten frames a second."""
    return write_clip(tmp_path / "clips/drive.MKV", [corner_frame(index) for index in range(30)])


@pytest.mark.parametrize(
    ("rate", "taken"), [(1, [0, 10, 20]), (2, range(0, 30, 5)), (0.1, [0]), (99, range(30))]
)
def test_a_video_gives_the_frames_at_the_chosen_rate(clip, rate, taken):
    found = survey([clip], Sampling(rate))
    np.testing.assert_array_equal([read_frame(path) for path in found.readable], [*map(corner_frame, taken)])


def test_both_cameras_of_a_dash_cam_give_frames(tmp_path):
    frames = [*map(corner_frame, range(4))]
    found = survey([write_cameras(tmp_path / "drive.mkv", frames[:2], frames[2:])])
    np.testing.assert_array_equal([read_frame(path) for path in found.readable], frames)


def test_the_digest_is_the_same_every_time_and_follows_the_video_and_the_rate(clip):
    first = survey([clip]).digest
    assert first == survey([clip]).digest != survey([clip], Sampling(1.01)).digest
    write_clip(clip, [corner_frame(index + 1) for index in range(30)])
    assert survey([clip]).digest != first


def test_video_frames_are_kept_at_the_working_size_and_only_while_they_are_in_use(clip, scratch):
    found = survey([clip], Sampling(asked=Size(24, 16)))
    assert (found.size, read_frame(found.readable[0]).shape) == ((48, 32), (16, 24, 3))
    assert found.readable[0].is_relative_to(scratch)
    del found
    gc.collect()
    assert list(scratch.iterdir()) == []


def test_video_frames_of_a_killed_process_are_cleared_and_those_of_a_living_one_are_not(clip, scratch):
    code = (
        "import os, pathlib, sys, tempfile; from urma.adapt.data.frames import survey; "
        "tempfile.tempdir = sys.argv[2]; found = survey([pathlib.Path(sys.argv[1])]); os._exit(0)"
    )
    living = survey([clip])
    subprocess.run([sys.executable, "-c", code, clip, scratch], check=True)
    assert len(list(scratch.rglob("*.png"))) == 6
    later = survey([clip])
    assert set(scratch.rglob("*.png")) == {*living.readable, *later.readable}


def test_images_and_videos_mix_and_a_broken_video_is_skipped_and_listed(clip):
    photo = save(clip.parent / "photo.png", corner_frame())
    (bad := clip.parent / "bad.mp4").write_text("<html>")
    found = survey(find_footage(clip.parent))
    assert (len(found.readable), found.readable[0], found.skipped) == (4, photo, [bad])
    with pytest.raises(InputError, match=r"None of the 1 videos.*bad\.mp4"):
        survey([bad])


def test_memory_does_not_grow_with_the_length_of_a_video(tmp_path):
    def peak(count):
        video = write_clip(tmp_path / "long.mkv", [corner_frame(0, 256, 128)] * count)
        tracemalloc.start()
        assert len(survey([video], Sampling(10)).readable) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) - peak(10) < 5 * 256 * 128 * 3


def test_a_run_on_a_video_records_the_rate_and_is_the_same_every_time(run_plus, clip):
    one, two = (run_plus(out, images=clip, video_rate=2, method="urma", steps=2) for out in ("one", "two"))
    assert (one.record["frames"], one.record["video_rate"], len(one.sample())) == (6, 2, 6)
    assert one.adapted_weights.read_bytes() == two.adapted_weights.read_bytes()


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_a_rate_out_of_range_is_a_usage_error(run_plus, clip, rate):
    with pytest.raises(UsageError, match="--video-rate"):
        run_plus(images=clip, video_rate=rate)


def test_frames_of_mixed_sizes_and_equal_names_each_count(run_plus, tmp_path):
    for folder, size in ("día 1", (48, 32)), ("東京", (61, 37)), ("upright", (33, 47)):
        save(tmp_path / "mine" / folder / "a.PNG", corner_frame(0, *size))
    run = run_plus(images=tmp_path / "mine", method="urma", steps=1)
    assert (run.record["frames"], run.size) == (3, (48, 37))


def test_no_worker_process_is_started_so_spawning_systems_behave_alike(run_plus, monkeypatch):
    monkeypatch.delattr("multiprocessing.process.BaseProcess.start")
    monkeypatch.delattr("os.fork", raising=False)
    assert run_plus().record["finished"]
