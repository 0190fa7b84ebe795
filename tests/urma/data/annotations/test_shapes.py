import base64
import io

import numpy as np
import pytest
from PIL import Image

from support import exports
from support.exports import CLASSES, HEIGHT, WIDTH, coco_document, labelme_document, outline, save
from urma.data.annotations import documents, read_annotations
from urma.data.classes import IGNORE
from urma.errors import InputError

ROAD, SKY, CAR = range(3)
SIZE = [HEIGHT, WIDTH]


@pytest.fixture
def read(tmp_path):
    frames = exports.frames(tmp_path / "frames", [0])
    return lambda document: read_annotations(save(tmp_path / "frame 0.json", document), CLASSES, frames)[
        0
    ].labels()


def labelme(kind, points, label="car", **more):
    return labelme_document([{"label": label, "shape_type": kind, "points": points, **more}])


def coco(*segments):
    return coco_document({0: segments})


@pytest.mark.parametrize(
    ("kind", "points", "inside", "outside"),
    [
        (None, [[0, 0], [20, 0], [0, 20]], (9, 9), (12, 12)),
        ("polygon", [[-9.5, -9.5], [99, 0], [0, 20]], (0, 0), (40, 20)),
        ("rectangle", [[20, 20], [10, 10]], (20, 20), (21, 20)),
        ("oriented_rectangle", [[10, 0], [20, 10], [10, 20], [0, 10]], (10, 10), (2, 2)),
        ("circle", [[20, 15], [26, 23]], (29, 15), (29, 24)),
        ("line", [[5, 15], [40, 15]], (20, 19), (20, 22)),
        ("linestrip", [[5, 5], [40, 5], [40, 30]], (43, 20), (28, 15)),
        ("point", [[20, 15]], (24, 15), (27, 15)),
        ("points", [[5, 5], [40, 25]], (40, 25), (22, 15)),
    ],
)
def test_each_labelme_shape_is_drawn(read, kind, points, inside, outside):
    labels = read(labelme(kind, points)).T
    assert (labels[inside], labels[outside]) == (CAR, IGNORE)


def test_a_labelme_mask_lies_at_its_corner(read):
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(patch := io.BytesIO(), "PNG")
    labels = read(labelme("mask", [[46, 5], [48, 7]], mask=base64.b64encode(patch.getvalue()).decode()))
    assert np.argwhere(labels == CAR).tolist() == [[5, 46], [6, 47]]


def test_a_labelme_shape_called_ignore_rubs_out_what_is_under_it(read):
    document = labelme("rectangle", [[0, 0], [9, 9]], " Car ")
    document["shapes"] += labelme("rectangle", [[0, 0], [9, 4]], "__ignore__")["shapes"]
    assert np.count_nonzero(read(document) == CAR) == 50


def test_coco_is_drawn_as_pycocotools_draws_it(read):
    """The string and the rows are what pycocotools 2.0.11 gave."""
    wanted = np.zeros(SIZE, bool)
    wanted[4:30, 3:6] = wanted[8:10, 6:9] = wanted[20:, 40:42] = True
    compressed = {"size": SIZE, "counts": "T3j060004XOd0000\\o0:ZPO0\\5"}
    assert np.array_equal(read(coco((CAR, compressed))) == CAR, wanted)
    rows = read(coco((CAR, [[1, 1, 7, 2.5, 2, 5.5]]))) == CAR
    assert [np.flatnonzero(row).tolist() for row in rows[2:6]] == [[1, 2, 3, 4, 5, 6], [2, 3, 4], [2, 3], []]


def test_later_coco_segments_lie_on_top_but_bury_none(read):
    segments = (CAR, outline(2, 2, 6, 6)), (SKY, outline(0, 0, 48, 12)), (ROAD, outline(0, 8, 48, 32))
    assert read(coco(*segments))[[0, 3, 10], 3].tolist() == [SKY, CAR, ROAD]


def test_coco_boxes_are_left_out_aloud(read, caplog):
    document = coco((CAR, outline(0, 0, 4, 4)), (ROAD, []))
    document["annotations"][1]["bbox"] = [10, 10, 9, 9]
    assert ROAD not in read(document) and "1 boxes" in caplog.text


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{"shapes": [{"label": "car"', "not valid JSON"),
        ({"shapes": [{"points": []}]}, "label"),
        (labelme("spline", [[1, 1]]), "spline"),
        (labelme("circle", [[1, 1]]), "not as LabelMe"),
        (labelme("point", [[float("nan"), 1]]), "no number"),
        (labelme("circle", [[1, 1], [1e12, 1]]), "beyond"),
        (labelme("mask", [[1, 1], [2, 2]], mask="AAAA"), "no readable image"),
        (labelme("point", [[1, 1]]) | {"imageWidth": 10**9}, "states the size"),
        (coco((CAR, {"size": SIZE, "counts": [5, 10**12]})), "do not add up"),
        (coco((CAR, {"size": SIZE[::-1], "counts": [0, 1536]})), "size 32x48"),
        (coco((CAR, {"size": SIZE, "counts": "o" * 99})), "damaged"),
        (labelme("point", [[1, 1]]) | {"imageWidth": 9600, "imageHeight": 6400}, "its frame is 48x32"),
        (coco(*[(CAR, outline(0, 0, 4, 4))] * 10_001), "10,001 shapes"),
        (coco((CAR, {"size": [10**6] * 2, "counts": [0, 10**12]})), "size 1000000x1000000"),
        (coco((CAR, {"size": SIZE, "counts": "0" * 4000})), "too many"),
        (coco((CAR, [[1, 2, 3]])), "not as COCO"),
        (coco((7, outline(0, 0, 4, 4))), "category_id 2 is not listed"),
    ],
)
def test_a_faulty_file_is_named(read, document, cause):
    with pytest.raises(InputError, match=rf"frame 0\.json.*{cause}"):
        read(document)


def test_a_small_file_of_very_many_values_is_refused(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_MEMORY", 2**20)
    with pytest.raises(InputError, match="too many values"):
        read(labelme("point", [[1, 1]], flags=[[]] * 20_000))


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="too large"):
        read(labelme("point", [[1, 1]]))
