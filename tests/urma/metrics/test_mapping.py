import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from urma import InputError
from urma.metrics.mapping import ClassMapping, Group, read_mapping
from urma.metrics.scores import confusion

MODEL, LABELS = ("road", "car", "truck", "sky"), ("Lane", "paint", "vehicle", "boat")
PLAIN = "model,labels\nroad,Lane\nroad,paint\ncar,vehicle\ntruck,vehicle\nsky,void\nvoid,boat\n"
GROUPS = Group("road", (0,), (0, 1)), Group("vehicle", (1, 2), (2,))


@pytest.fixture
def read(tmp_path):
    def read(text, model=MODEL, labels=LABELS):
        (tmp_path / "map.csv").write_bytes(text.encode())
        return read_mapping(tmp_path / "map.csv", model, labels)

    return read


def iou(mapping, pixels):
    truth, said = np.array(pixels, np.uint8).T
    return mapping.iou(confusion(truth[None], said[None], mapping.width))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace(",", ";").replace("\n", "\r\n"),
        PLAIN.upper(),
        PLAIN.replace("void", ""),
        "Our mapping\n\n" + PLAIN.replace("model,labels", "Model class,Label class,note") + ",,\n",
        "\n".join(",".join(line.split(",")[::-1]) for line in PLAIN.splitlines()),
    ],
)
def test_spreadsheet_forms_give_the_same_mapping(read, text):
    assert read(text).groups == GROUPS


def test_scores_worked_out_on_paper(read):
    # Road has 2 hits and is once called sky. A vehicle has 1 hit and is once called road. Boats do not count.
    pixels = [(0, 0), (1, 0), (1, 3), (2, 2), (2, 0), (3, 1), (255, 1)]
    assert iou(read(PLAIN), pixels) == {"road": 50, "vehicle": 50}


def test_classes_that_no_row_names_go_with_their_namesakes(read):
    mapping = read("model,labels\ntruck,car\n", ("traffic light", "car", "truck"), ("Car", "Traffic_Light"))
    assert mapping.groups == (Group("Car", (1, 2), (0,)), Group("Traffic_Light", (0,), (1,)))


def test_a_third_column_names_what_is_scored(read):
    text = PLAIN.replace("labels", "labels,name").replace("car,vehicle", "car,vehicle,on wheels")
    assert read(text).describe()["on wheels"] == {"model": ["car", "truck"], "labels": ["vehicle"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("truck,", "truk,", "line 5, has 'truk' under model.*Did you mean 'truck'"),
        ("model,labels", "model,lables", "unknown column 'lables'. Did you mean 'labels'"),
        ("model,labels\n", "", "no header row"),
        ("sky,void\nvoid,boat\n", "", "the model's sky, or for the labels' boat"),
        ("sky,void", "sky,void\ncar,void", "both maps and leaves out 'car'"),
        ("road,paint", "road,Lane,paint", "line 3, has more cells"),
        ("sky,void", "#N/A,void", "line 6, has '#N/A'"),
        ("sky,void\n", "sky,void\n" * 1100, "over 1020 rows"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(InputError, match=message) as raised:
        read(PLAIN.replace(old, new))
    assert "map.csv" in str(raised.value)


sides = st.lists(st.sampled_from([0, 1, 2, None]), min_size=2, max_size=6)


@given(sides, sides, st.data())
def test_a_mapped_score_is_the_overlap_of_the_renamed_pixels(model, labels, data):
    pixel = st.tuples(st.integers(0, len(labels) - 1), st.integers(0, len(model) - 1))
    pixels = data.draw(st.lists(pixel, min_size=1, max_size=40))
    members = [
        [tuple(at for at, to in enumerate(side) if to == n) for side in (model, labels)] for n in range(3)
    ]
    groups = tuple(Group(str(n), *both) for n, both in enumerate(members))
    scores = iou(ClassMapping(("",) * len(model), ("",) * len(labels), groups), pixels)
    counted = [(labels[truth], model[said]) for truth, said in pixels if labels[truth] is not None]
    for n in range(3):
        union = sum(n in pair for pair in counted)
        assert scores[str(n)] == pytest.approx(100 * counted.count((n, n)) / union if union else None)
