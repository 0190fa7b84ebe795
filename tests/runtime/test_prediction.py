"""The graph here names each pixel's brightest channel, so a frame's mask is known."""

import errno
import sys
import threading
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from support.graphs import INFO, brightest, random_frame, shares, write_onnx
from support.videos import corner_frame, write_cameras, write_clip
from urma.data.images import Size
from urma.data.video import read_video
from urma.errors import InputError, UsageError
from urma.runtime import Segmenter, predict, prediction, read_frames, writers

SIZE = Size(48, 32)
CLIP = [corner_frame(index) for index in range(6)]


@pytest.fixture
def model(cwd):
    return write_onnx(cwd / "model.onnx", replace(INFO, size=SIZE))


def save(name, seed=0, **options):
    """Write a frame, losslessly whatever its name, and give its mask."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(frame := random_frame(seed, SIZE)).save(name, "PNG", **options)
    return brightest(frame)


def read(name):
    with Image.open(name) as image:
        return np.array(image)


def files(folder="out"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_each_kind_holds_what_its_name_says(model):
    mask = save("a.png")
    result = predict(model, "a.png", "out", write=["index", "colour", "overlay"], opacity=0.25)
    colours = np.array(INFO.colours)[mask]
    assert result.written == {
        Path("a.png"): tuple(Path(f"out/a{end}.png") for end in ("", "_colour", "_overlay"))
    }
    assert np.array_equal(read("out/a.png"), mask)
    assert np.array_equal(read("out/a_colour.png"), colours)
    assert np.abs(read("out/a_overlay.png") - (0.75 * read("a.png") + 0.25 * colours)).max() <= 1


@pytest.mark.parametrize("output", ["confidence", "probabilities"])
def test_confidence_is_the_labels_probability_in_grey_and_never_a_lossy_video(cwd, output):
    model = write_onnx(cwd / "model.onnx", replace(INFO, size=SIZE, outputs=("labels", output)))
    Image.fromarray(frame := random_frame(0, SIZE) // 64).save("a.png")  # dark, so that classes are close
    write_clip(Path("drive.mkv"), [frame, frame])
    predict(model, ["a.png", "drive.mkv"], "out", write="confidence")
    assert files() == ["a_confidence.png", *(f"drive_confidence/frame-00000{at}.png" for at in range(2))]
    for name in files():
        assert np.array_equal(read(f"out/{name}"), np.rint(255 * shares(frame).max(0)))


def test_confidence_from_a_model_without_it_is_refused_before_anything_is_written(model):
    save("a.png")
    with pytest.raises(UsageError, match="again with --confidence"):
        predict(model, "a.png", "out", write=["index", "confidence"])
    assert not Path("out").exists()


def test_a_model_with_no_metadata_gets_a_colour_for_each_class(cwd):
    save("a.png")
    predict(write_onnx(cwd / "bare.onnx", None), "a.png", "out", write="colour")
    assert len(np.unique(read("out/a_colour.png").reshape(-1, 3), axis=0)) == 3


def test_a_model_for_batches_gives_each_frame_its_own_mask(cwd):
    masks = [save(f"in/{seed}.png", seed) for seed in range(5)]
    model = write_onnx(cwd / "three.onnx", replace(INFO, size=SIZE, batch=3), shape=(3, 32, 48, 3))
    predict(model, "in", "out")
    assert np.array_equal([read(f"out/{name}") for name in files()], masks)


def test_masks_are_upright_and_at_each_frames_own_size(model):
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("in").mkdir()
    Image.fromarray(corner_frame()).save("in/phone.JPG", exif=exif)
    Image.new("L", (101, 37)).save("in/grey.bmp")
    predict(model, "in", "out")
    mask = read("out/phone.png")
    assert (mask.shape, mask[2, -2], mask[2, 2], read("out/grey.png").shape) == ((48, 32), 0, 2, (37, 101))


def contents(folder="out"):
    return {name: Path(folder, name).read_bytes() for name in files(folder)}


def test_no_result_takes_anothers_name(model):
    names = ["a.jpg", "a.png", "A.PNG", "a.jpg.png", "b.png", "b_colour.png", "é 東/a.png", "x/y/a.png"]
    masks = {Path("in", name): save(Path("in", name), seed) for seed, name in enumerate(names)}
    for junk in ("._a.jpg", "__MACOSX/a.jpg", ".DS_Store", "Thumbs.db", "notes.txt"):
        save(Path("in", junk))
    for _ in range(2):
        result = predict(model, ["in", "./in/../in"], "out", write=["index", "colour"])
        assert (result.failed, result.written.keys()) == ({}, masks.keys())
        assert len({name.casefold() for name in files()}) == len(files()) == 2 * len(names)
        assert all(np.array_equal(read(result.written[path][0]), mask) for path, mask in masks.items())
    assert {"x/y/a.png", "é 東/a.png", "a.jpg.png", "b.png"} <= set(files())


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["day/left/a.png"], ["a.png"]),
        (["day", "night"], ["day/left/a.png", "night/left/a.png"]),
        (["day/left", "night/left"], ["day/left/a.png", "night/left/a.png"]),
        (["day/left/a.png", "night/left/a.png"], ["day/left/a.png", "night/left/a.png"]),
        (["day", "day/left/a.png"], ["day/left/a.png"]),
    ],
)
def test_several_inputs_keep_as_much_of_their_paths_as_tells_them_apart(model, inputs, expected):
    save("day/left/a.png"), save("night/left/a.png")
    predict(model, inputs, "out")
    assert files() == expected


@pytest.mark.parametrize("out", ["in", "in/masks", "link", "labels"])
def test_inputs_and_other_files_are_never_replaced_and_results_are_not_read_again(model, out):
    mask = save("in/a.png")
    save("labels/a.png", 1)
    write_clip(Path("in/v.mp4"), CLIP), write_clip(Path("labels/v_overlay.mp4"), CLIP)
    Path("link").symlink_to("in")
    before = {name: Path(name).read_bytes() for name in files(".")}
    first, second = (predict(model, "in", out, write=["index", "overlay"]) for _ in range(2))
    assert first.written == second.written
    assert np.array_equal(read(second.written[Path("in/a.png")][0]), mask)
    assert {name: Path(name).read_bytes() for name in before} == before


@pytest.mark.parametrize("inputs", [["{}"], ["{}/0.png", "{}/v.mp4"]])
def test_another_inputs_results_are_kept_and_the_same_inputs_are_found_again(model, caplog, inputs):
    masks = {name: save(f"{name}/0.png", seed) for seed, name in enumerate(["day", "night"])}
    write_clip(Path("day/v.mp4"), CLIP[:2]), write_clip(Path("night/v.mp4"), CLIP[:1])
    for name in ("day", "night", "day", "night"):
        predict(model, [one.format(name) for one in inputs], "out", write=["index", "colour"])
    each = ["0.png", "0_colour.png", "v/frame-000000.png", "v_colour.mp4"]
    assert set(files()) == {*each, "v/frame-000001.png", *(f"night/{name}" for name in each)}
    assert np.array_equal([read("out/0.png"), read("out/night/0.png")], list(masks.values()))
    assert caplog.text.count("the new ones go in out/night.") == 2


def test_an_input_that_moved_has_its_result_and_one_beside_it_gets_another(model):
    mask = save("day/0.png")
    predict(model, "day", "out")
    assert predict(model, Path("day").rename("moved"), "out").kept == 1
    beside = save("moved/1.png", 1), save("moved/1.jpg", 2)
    predict(model, "moved/1.png", "out"), predict(model, "moved/1.jpg", "out")
    assert files() == ["0.png", "1.jpg.png", "1.png"]
    assert np.array_equal([read(f"out/{name}.png") for name in ("0", "1", "1.jpg")], [mask, *beside])


def test_each_memory_card_at_the_same_path_gets_a_folder_and_finds_it_again(model):
    for card, folder in [(0, "out"), (1, "out/card"), (2, "out/card-2"), (1, "out/card"), (0, "out")]:
        masks = save("card/0.png", card), save("card/1.png", 9)
        assert predict(model, "card", "out").folder == Path(folder)
        assert np.array_equal([read(f"{folder}/0.png"), read(f"{folder}/1.png")], masks)
    assert len(files()) == 6


@pytest.mark.parametrize("change", ["cut", "shorter", "model", "opacity"])
def test_nothing_is_replaced_by_a_changed_video_model_or_setting(model, change):
    frames = [random_frame(seed, SIZE) for seed in range(8)]
    path = write_clip(Path("in/v.mkv"), frames)
    predict(model, "in", "out", write=["index", "overlay"])
    before = contents()
    if change == "cut":
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    elif change == "shorter":
        write_clip(path, frames[:2])
    elif change == "model":
        write_onnx(model, replace(INFO, size=Size(24, 16)))
    result = predict(
        model, "in", "out", write=["index", "overlay"], opacity=0.2 if change == "opacity" else 0.5
    )
    assert contents().items() > before.items()
    assert result.written == {path: (Path("out/in/v"), Path("out/in/v_overlay.mp4"))}
    assert len(files("out/in/v")) == len(list(read_video(Path("out/in/v_overlay.mp4")))) == result.frames


def test_running_again_writes_only_what_is_missing_and_keeps_corrections(model):
    save("in/a.png"), save("in/b.png", 1), write_clip(Path("in/v.mp4"), CLIP)
    predict(model, "in", "out")
    with Image.open("out/a.png") as mask:  # as an editor that keeps metadata would
        text = PngImagePlugin.PngInfo()
        for key, value in mask.info.items():
            text.add_text(key, value)
        mask.point(lambda _: 1).save("out/a.png", pnginfo=text)
    before = contents()
    Path("out/b.png").unlink(), Path("out/v/frame-000004.png").unlink()
    result = predict(model, "in", "out")
    assert (result.frames, result.kept, contents()) == (8, 6, before)
    assert predict(model, "in", "out", write=["index", "colour"]).folder == Path("out")
    assert contents().items() > before.items()


@pytest.mark.parametrize("source", [None, "0123456789abcdef " * 3])
def test_a_result_of_an_earlier_release_is_kept(model, source):
    (text := PngImagePlugin.PngInfo()).add_text("Software", "urma predict")
    text.add_text("Source", source or "")
    save("out/a.png", 1, pnginfo=text)
    before, mask = contents(), save("in/a.png")
    predict(model, "in", "out")
    assert contents().items() > before.items()
    assert np.array_equal(read("out/in/a.png"), mask)


def test_results_go_neither_among_their_inputs_nor_through_a_file(model):
    for seed in range(2):
        save("in/left/a.png", seed)
        result = predict(model, "in", ".")
    assert (result.folder, files("in")) == (Path("in-2"), ["left/a.png"])
    Path("out").mkdir(), Path("out/left").touch()
    assert predict(model, "in", "out").folder == Path("out/in")


@pytest.mark.parametrize(("source", "name"), [("a.png", "a_colour.png"), ("v.mp4", "v_colour.mp4")])
def test_a_file_that_appears_meanwhile_is_not_replaced(model, monkeypatch, source, name):
    def run(self, *given, real=Segmenter.run):
        Path("out", name).write_text("theirs")
        return real(self, *given)

    save("a.png"), write_clip(Path("v.mp4"), CLIP[:1]), Path("out").mkdir()
    monkeypatch.setattr(Segmenter, "run", run)
    assert "taken its name" in predict(model, source, "out", write="colour").failed[Path(source)]
    assert contents() == {name: b"theirs"}


def test_an_overlay_keeps_the_times_of_a_video_that_starts_above_zero(model):
    predict(model, write_clip(Path("v.mkv"), CLIP, stamps=range(5000, 5600, 100)), "out", write="overlay")
    with av.open("out/v_overlay.mp4") as overlay:
        assert [picture.time for picture in overlay.decode()] == pytest.approx(5 + np.arange(6) / 10)


def test_the_frames_of_any_files_can_be_read_without_a_model(cwd):
    save("in/a.png"), write_clip(Path("in/v.mp4"), CLIP), Path("in/bad.png").touch()
    failed = {}
    found = list(read_frames("in", rate=2, fail=failed.__setitem__))
    assert [(one.source.name, one.seconds) for one in found] == [
        ("a.png", None),
        ("v.mp4", 0),
        ("v.mp4", 0.5),
    ]
    assert np.array_equal([one.frame for one in found], [read("in/a.png"), CLIP[0], CLIP[5]])
    assert list(failed) == [Path("in/bad.png")]
    assert len(list(read_frames("in", choose=lambda paths: paths[:1]))) == 1
    with pytest.raises(InputError, match=r"bad\.png"):
        list(read_frames("in"))


def test_each_camera_in_a_video_gets_its_own_results(model):
    result = predict(
        model, write_cameras(Path("v.mkv"), CLIP[:1], CLIP[5:]), "out", write=["index", "colour"]
    )
    assert [path.name for path in result.written[Path("v.mkv")]] == [
        "v", "v_colour.mp4", "v_stream1", "v_stream1_colour.mp4"
    ]  # fmt: skip
    masks = [read(f"out/{name}/frame-000000.png") for name in ("v", "v_stream1")]
    assert np.array_equal(masks, brightest(np.array(CLIP[::5])))


def test_an_earlier_result_that_is_now_an_input_is_not_replaced(model):
    save("a.png")
    predict(model, "a.png", "out")
    assert predict(model, "out/a.png", "out").written == {Path("out/a.png"): (Path("out/a.png.png"),)}


def test_bad_inputs_are_listed_and_the_rest_are_written(model):
    long = f"in/{'n' * 248}.png"  # too long a name once it has its ending
    for name in ("in/a.png", "in/cut.png", "in/z.png", long):
        save(name)
    Path("in/cut.png").write_bytes(Path("in/cut.png").read_bytes()[:99])
    Path("in/empty.mp4").touch()
    Path("in/gone.jpg").symlink_to("nowhere")
    Path("bare").mkdir()
    result = predict(model, ["absent.png", "bare", "in"], "out", write="overlay")
    bad = {"absent.png", "bare", "in/cut.png", "in/empty.mp4", "in/gone.jpg", long}
    assert set(map(str, result.failed)) == bad
    assert all(str(path) in reason for path, reason in result.failed.items())
    assert files() == ["in/a_overlay.png", "in/z_overlay.png"]


def test_a_full_disk_stops_the_command(model, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    save("a.png")
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        predict(model, "a.png", "out")


def test_a_video_gives_exact_index_frames_and_a_playable_overlay(model):
    stamps = [0, 100, 150, 700, 800, 900]
    write_clip(Path("v.mp4"), [np.rot90(frame).copy() for frame in CLIP], stamps=stamps, turn=(-90, False))
    assert predict(model, "v.mp4", "out", write=["index", "overlay"]).frames == 6
    assert files() == [*(f"v/frame-00000{index}.png" for index in range(6)), "v_overlay.mp4"]
    assert np.array_equal([read(f"out/{name}") for name in files()[:6]], brightest(np.array(CLIP)))
    overlay = list(read_video(Path("out/v_overlay.mp4")))
    assert [1000 * timed.seconds for timed in overlay] == pytest.approx(stamps)
    assert overlay[0].frame[2, 2].tolist() == pytest.approx([227, 0, 0], abs=6)


def test_a_videos_frames_stay_apart_from_a_folder_of_its_name(model):
    mask = save("in/v/frame-000000.png")
    write_clip(Path("in/v.mp4"), CLIP[:1])
    predict(model, "in", "out")
    assert files() == ["v.mp4/frame-000000.png", "v/frame-000000.png"]
    assert np.array_equal(read("out/v/frame-000000.png"), mask)


def test_a_video_that_breaks_off_keeps_its_good_frames_and_fails(model):
    path = write_clip(Path("v.mkv"), [random_frame(seed, SIZE) for seed in range(20)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = predict(model, path, "out", write="overlay")
    assert 0 < result.frames == len(list(read_video(Path("out/v_overlay.mp4")))) < 20
    assert f"first {result.frames} frames" in result.failed[path]


def test_without_pyav_images_are_still_written(model, monkeypatch):
    save("in/a.png"), write_clip(Path("in/v.mp4"), CLIP)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "urma[video]" in predict(model, "in", "out").failed[Path("in/v.mp4")]
    assert files() == ["a.png"]


@pytest.mark.parametrize("source", ["in", "v.mp4"])
def test_reading_and_writing_overlap_the_network_and_stay_near_it(model, monkeypatch, source):
    for index in range(40):
        save(f"in/{index}.png")
    write_clip(Path("v.mp4"), [CLIP[0]] * 40)
    reads, writes, held, moved = [], [], [], threading.Condition()

    def noted(events, value):
        with moved:
            events.append(threading.current_thread())
            moved.notify_all()
        return value

    def run(self, *given, real=Segmenter.run):
        with moved:  # holds the network until the next frame is read and an earlier one is written
            turn = len(held)
            assert moved.wait_for(lambda: len(reads) >= min(turn + 2, 40) and len(writes) >= turn - 3, 20)
            held.append(len(reads) - len(writes))
        return real(self, *given)

    read_frame, encode = prediction.read_frame, writers.encode_png
    monkeypatch.setattr(prediction, "read_frame", lambda path, _: noted(reads, read_frame(path)))
    monkeypatch.setattr(
        prediction, "read_video", lambda path, index: (noted(reads, one) for one in read_video(path))
    )
    monkeypatch.setattr(writers, "encode_png", lambda *given: noted(writes, encode(*given)))
    monkeypatch.setattr(Segmenter, "run", run)
    assert predict(model, source, "out").frames == 40
    assert threading.current_thread() not in reads + writes
    assert max(held) <= 30


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"write": "color"}, UsageError, "Did you mean 'colour'"),
        ({"opacity": float("nan")}, UsageError, "from 0 to 1"),
        ({"duration": 0}, UsageError, "above 0"),
        ({"reconnect": -1}, UsageError, "0 or inf"),
        ({"inputs": []}, UsageError, "nothing to segment"),
        ({"out": "a.png/masks"}, InputError, "another --out"),
        ({"model": "a.png"}, InputError, "not an exported model"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(model, options, error, message):
    save("a.png")
    with pytest.raises(error, match=message):
        predict(**{"model": model, "inputs": "a.png", "out": "out"} | options)
    assert files(".") == ["a.png", "model.onnx"]
