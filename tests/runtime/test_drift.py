import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from support.graphs import INFO, write_onnx
from urma import InputError
from urma.cli import main
from urma.data.images import Size, write_image
from urma.runs.folder import create_run
from urma.runtime import Segmenter, drift, drift_check
from urma.runtime.drift_measures import BASELINE, Baseline, measure

SIZE = Size(64, 48)
PLAIN = replace(INFO, size=SIZE)


def scene(seed):
    """A bright top over a dark bottom, with a patch somewhere."""
    rng = np.random.default_rng(seed)
    frame = np.full((48, 64, 3), (70, 90, 60))
    frame[: rng.integers(18, 24)] = 150, 180, 230
    left = rng.integers(0, 50)
    frame[26:38, left : left + 14] = 190, 50, 40
    return (frame + rng.normal(0, 8, frame.shape) + rng.normal(0, 4)).clip(0, 255).astype(np.uint8)


def folder_of(folder, frames):
    for number, frame in enumerate(frames):
        write_image(folder / f"{number:03}.png", frame)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_onnx(tmp_path_factory.mktemp("drift") / "model.onnx", PLAIN)
    with Segmenter(path) as segment:
        baseline = Baseline.of(((frame, segment(frame)) for frame in map(scene, range(16))), len(PLAIN.names))
    return write_onnx(path, replace(PLAIN, origin={BASELINE: baseline.to_json()}))


def test_more_frames_of_the_same_place_are_no_drift(model, tmp_path, capsys):
    assert main(["drift", str(model), str(folder_of(tmp_path, map(scene, range(50, 60))))]) == 0
    assert capsys.readouterr().out.startswith("No drift. These 10 frames")


@pytest.mark.parametrize(
    ("fault", "subject", "words"),
    [
        (lambda frame: frame // 2, "brightness", "are darker"),
        (lambda frame: frame[..., ::-1].copy(), "colour", "are yellower"),
        (
            lambda frame: np.array(Image.fromarray(frame).filter(ImageFilter.BoxBlur(1))),
            "sharpness",
            "blurrier",
        ),
        (lambda frame: frame[::-1].copy(), "layout", "from the bottom"),
        (lambda frame: frame[..., [1, 0, 2]], "class shares", "show more"),
        (np.zeros_like, "contrast", "less contrast"),
    ],
)
def test_a_change_is_named(model, tmp_path, fault, subject, words):
    found = drift(model, folder_of(tmp_path, [fault(scene(seed)) for seed in range(50, 54)]))
    assert any(change.subject == subject and words in change.text for change in found.changes)


@pytest.mark.parametrize(("nights", "status"), [(1, 0), (4, 1)])
def test_nights_among_days_count_once_they_are_many(model, tmp_path, capsys, nights, status):
    folder = folder_of(tmp_path, [scene(50 + at) // (4 if at < nights else 1) for at in range(10)])
    assert main(["drift", str(model), str(folder), "--json"]) == status
    found = json.loads(capsys.readouterr().out)
    assert (found["drifted"], found["frames"]) == (bool(status), 10)
    assert {change["percent"] for change in found["changes"]} == ({40} if status else set())


def test_a_long_input_is_thinned_from_end_to_end(model, monkeypatch):
    monkeypatch.setattr(drift_check, "MOST_FRAMES", 4)
    frames = (np.full((48, 64, 3), level, np.uint8) for level in range(100))
    with Segmenter(model) as segmenter:
        measured = drift_check.measure_frames(segmenter, drift_check.baseline_of(segmenter), frames)
    assert [row["brightness"] for row in measured] == list(range(0, 100, 16))


def test_the_record_does_not_grow_with_the_frame():
    small, large = (np.zeros((side, side, 3), np.uint8) for side in (16, 256))
    assert len(measure(small, small[..., 0], 3)) == len(measure(large, large[..., 0], 3)) == 14


def test_an_export_with_no_record_takes_its_runs_frames_or_asks_to_be_made_again(tmp_path):
    run = create_run(tmp_path / "run", "run", command="adapt", size=str(SIZE), finished=True)
    run.export_folder.mkdir()
    path = write_onnx(run.export_folder / "model.onnx", PLAIN)
    new = folder_of(tmp_path / "new", map(scene, range(50, 54)))
    with pytest.raises(InputError, match="Export its run again"):
        drift(path, new)
    folder_of(run.sample_folder, map(scene, range(16)))
    assert not drift(run, new).drifted
    assert drift(path, folder_of(tmp_path / "dark", [scene(50) // 2])).drifted


@pytest.mark.parametrize(("record", "words"), [({"format": 1}, "damaged"), ({"format": 2}, "Upgrade urma")])
def test_a_record_that_cannot_be_read_is_refused(tmp_path, record, words):
    path = write_onnx(tmp_path / "model.onnx", replace(PLAIN, origin={BASELINE: record}))
    with pytest.raises(InputError, match=words):
        drift(path, folder_of(tmp_path / "new", [scene(0)]))


def test_it_needs_no_torch_and_no_onnx(model, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None); from urma.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "drift", model, folder_of(tmp_path, [scene(0) // 2])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:6]) == (1, "Drift.")
