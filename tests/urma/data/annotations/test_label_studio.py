import numpy as np
import pytest

from support import exports
from support.exports import CLASSES, HEIGHT, WIDTH, save, studio_task, truth
from urma.data.annotations import read_annotations
from urma.errors import InputError

CAR = truth(0) == 2


@pytest.fixture
def read(tmp_path):
    frames = exports.frames(tmp_path / "frames", [0, 1])

    def read(*tasks):
        if tasks:
            save(tmp_path / "export/project.json", list(tasks))
        return [each.labels() == 2 for each in read_annotations(tmp_path / "export", CLASSES, frames)]

    return read


def brush(region, pixels=WIDTH * HEIGHT):
    """Five literal bytes, so that no run starts on a pixel, and then runs of one value."""
    values = np.repeat(255 * np.uint8(region), 4)
    bits = f"{4 * pixels:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}000100"
    bits += "".join(f"{value:08b}" for value in values[:5])
    for run in np.split(values[5:], np.flatnonzero(np.diff(values[5:])) + 1):
        bits += f"111{len(run) - 1:016b}{run[0]:08b}"
    return {"rle": np.packbits([int(bit) for bit in bits]).tolist(), "brushlabels": ["car"]}


def test_a_brush_is_read_from_json_and_json_min(read):
    region = CAR.copy()
    region[0, 0] = True
    task = studio_task(0, [brush(region)])
    short = {**brush(region), "original_width": WIDTH, "original_height": HEIGHT}
    for document in task, {**task["data"], "id": 1, "tag": [short], "annotation_id": 4}:
        assert np.array_equal(read(document), [region])


@pytest.mark.parametrize(
    ("shape", "inside", "outside"),
    [
        ({"points": [[0, 0], [50, 0], [0, 50]]}, (10, 7), (14, 9)),
        ({"x": 50, "y": 0, "width": 50, "height": 25, "rotation": 90}, (17, 23), (25, 3)),
        ({"x": 50, "y": 50, "radiusX": 25, "radiusY": 10}, (34, 16), (24, 20)),
    ],
)
def test_shapes_are_in_percent_and_may_have_their_label_in_a_result_of_its_own(read, shape, inside, outside):
    task = studio_task(0, [shape, {"labels": ["car"]}])
    for result in task["annotations"][0]["result"]:
        result["id"] = "one"
    (region,) = read(task)
    assert region.T[inside] and not region.T[outside]


def test_only_the_newest_submitted_annotation_counts(read):
    task, unopened = studio_task(0, [brush(~CAR)]), studio_task(1, [brush(CAR)])
    task["annotations"] += [*unopened["annotations"], {"was_cancelled": True, "result": []}]
    unopened["predictions"], unopened["annotations"] = unopened["annotations"], []
    assert np.array_equal(read(task, unopened), [CAR])


def test_a_png_for_each_class_needs_the_json_to_find_its_frame(read, tmp_path):
    save(tmp_path / "export/task-1-annotation-7-by-1-tag-car-0.png", 255 * np.uint8(CAR))
    with pytest.raises(InputError, match="only the JSON export says which frame"):
        read()
    task = {"id": 1, "data": {"image": "/data/local-files/?d=frames/frame%200.png"}}
    assert np.array_equal(read(task), [CAR])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (brush(CAR, 10**9), "1,000,000,000 pixels"),
        (brush(CAR) | {"rle": brush(CAR)["rle"][:30]}, "cut short"),
        ({"points": [[0, 0], [9, 0], [0, 9]]}, "no label"),
    ],
)
def test_a_faulty_region_is_refused(read, value, cause):
    with pytest.raises(InputError, match=rf"project\.json.*{cause}"):
        read(studio_task(0, [value]))
