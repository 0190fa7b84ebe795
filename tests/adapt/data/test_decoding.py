import tracemalloc
from collections import Counter

import numpy as np
import pytest

from support.crops import CPU
from support.layouts import save
from support.videos import corner_frame, write_cameras, write_clip
from urma import InputError, UsageError
from urma.adapt.compute import devices
from urma.adapt.data import decoding
from urma.adapt.data.decoding import Decoder
from urma.adapt.data.store import TensorStore
from urma.data.datasets import find_footage
from urma.data.images import Size, read_frame


def decode(paths, rate=1, size=None):
    decoder = Decoder(paths, rate)
    decoder.check(decoded := decoder.decode(TensorStore(CPU), size or decoder.frame_size, "bilinear"))
    return decoded


def frames_of(decoded):
    return [*map(decoded.frames.read, decoded.frames.numbers)]


def write_frames(folder, sizes):
    return [save(folder / f"{at:03}.png", corner_frame(at, *size)) for at, size in enumerate(sizes)]


@pytest.fixture
def clip(tmp_path):
    """Three seconds at ten frames a second."""
    return write_clip(tmp_path / "clips/drive.MKV", [corner_frame(index) for index in range(30)])


@pytest.mark.parametrize(
    ("rate", "taken"), [(1, [0, 10, 20]), (2, range(0, 30, 5)), (0.1, [0]), (99, range(30))]
)
def test_a_video_gives_the_frames_at_the_chosen_rate(clip, rate, taken):
    found = decode([clip], rate)
    np.testing.assert_array_equal(frames_of(found), [*map(corner_frame, taken)])


def test_both_cameras_of_a_dash_cam_give_frames(tmp_path):
    frames = [*map(corner_frame, range(4))]
    found = decode([write_cameras(tmp_path / "drive.mkv", frames[:2], frames[2:])])
    np.testing.assert_array_equal(frames_of(found), frames)


def test_the_digest_is_the_same_every_time_and_follows_the_video_and_the_rate(clip):
    first = decode([clip]).digest
    assert first == decode([clip]).digest != decode([clip], 1.01).digest
    write_clip(clip, [corner_frame(index + 1) for index in range(30)])
    assert decode([clip]).digest != first


def test_video_frames_are_held_at_the_working_size(clip):
    found = decode([clip], size=Size(24, 16))
    assert (found.sizes, frames_of(found)[0].shape) == ([(48, 32)], (16, 24, 3))


def test_of_a_long_video_the_store_holds_only_so_many_frames_from_all_over_it(clip):
    found = Decoder([clip], 10).decode(TensorStore(CPU), Size(48, 32), "bilinear", most=6)
    assert (found.frame_count, found.frames.numbers) == (30, [*range(0, 30, 5)])
    np.testing.assert_array_equal(found.frames.read(25), corner_frame(25))


def test_a_run_decodes_each_file_once(run_plus, reference, tmp_path, monkeypatch):
    paths, read = write_frames(tmp_path / "mine", [(48, 32)] * 12), []
    monkeypatch.setattr(decoding, "read_frame", lambda path, _: read.append(path) or read_frame(path))
    run_plus(images=tmp_path / "mine", reference=reference, checks=1)
    assert Counter(read) == Counter(paths)


@pytest.mark.parametrize(("count", "broken"), [(30, 27), (30, 3), (3, 2)])
def test_more_than_a_few_unreadable_files_are_refused(run_plus, tmp_path, count, broken):
    for path in write_frames(tmp_path / "mine", [(48, 32)] * count)[-broken:]:
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=f"{broken} of the {count} files cannot be read"):
        run_plus(images=tmp_path / "mine")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("long", [48, 40])
def test_a_mix_of_portrait_and_landscape_is_refused(run_plus, tmp_path, long):
    write_frames(tmp_path / "mine", [(long, 32), (long, 32), (32, long)] * 4)
    with pytest.raises(InputError, match=rf"from 32x{long} to {long}x32.*a run for each shape"):
        run_plus(images=tmp_path / "mine")
    assert not (tmp_path / "run").exists()


def test_a_few_frames_of_another_shape_are_left_out_and_named(run_plus, tmp_path, caplog):
    paths = write_frames(tmp_path / "mine", [(32, 48)] + [(48, 32)] * 18 + [(160, 32)])
    assert decode(paths).frames.numbers == [*range(1, 19)]
    run = run_plus(images=tmp_path / "mine", checks=1)
    assert (run.record["frames"], run.record["skipped_frames"]) == (18, ["000.png", "019.png"])
    assert run.size == (48, 32)
    assert "Left out 2 frames" in caplog.text
    assert "differ in shape" not in caplog.text


def test_images_and_videos_mix_and_a_broken_video_is_skipped_and_listed(clip):
    photo = save(clip.parent / "photo.png", corner_frame())
    (bad := clip.parent / "bad.mp4").write_text("<html>")
    found = decode(find_footage(clip.parent))
    assert (found.frame_count, found.frames.names[0], found.skipped) == (4, photo.name, [bad])
    with pytest.raises(InputError, match=r"None of the 1 videos.*bad\.mp4"):
        decode([bad])


def test_memory_does_not_grow_with_the_length_of_a_video(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_HOST_STORE", 0)

    def peak(count):
        video = write_clip(tmp_path / "long.mkv", [corner_frame(0, 256, 128)] * count)
        tracemalloc.start()
        assert len(decode([video], 10).frames) == count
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
    for folder, size in ("día 1", (48, 32)), ("東京", (61, 37)), ("square", (46, 39)):
        save(tmp_path / "mine" / folder / "a.PNG", corner_frame(0, *size))
    run = run_plus(images=tmp_path / "mine", method="urma", steps=1)
    assert (run.record["frames"], run.size) == (3, (48, 37))


def test_no_worker_process_is_started_so_spawning_systems_behave_alike(run_plus, monkeypatch):
    monkeypatch.delattr("multiprocessing.process.BaseProcess.start")
    monkeypatch.delattr("os.fork", raising=False)
    assert run_plus().record["finished"]
