from dataclasses import replace
from pathlib import Path

import pytest

from support.graphs import INFO
from urma import InputError
from urma.data.images import Size
from urma.runtime import ModelInfo

FORMAT_1 = {
    "urma.format": "1",
    "urma.classes": '["red", "green", "blue"]',
    "urma.colours": "[[255, 0, 0], [0, 255, 0], [0, 0, 255]]",
    "urma.size": "23x17",
    "urma.resize": "bilinear",
    "urma.precision": "fp32",
    "urma.model": "adapted",
    "urma.origin": '{"city": "Z\\u00fcrich"}',
}


def test_format_1_is_written_and_read_beside_other_tools_keys():
    assert INFO.to_metadata() == FORMAT_1
    assert ModelInfo.from_metadata(FORMAT_1 | {"author": "x"}, Path("m.onnx")) == INFO


@pytest.mark.parametrize("key", FORMAT_1)
def test_a_missing_key_names_the_file(key):
    with pytest.raises(InputError, match=r"m\.onnx"):
        ModelInfo.from_metadata({k: v for k, v in FORMAT_1.items() if k != key}, Path("m.onnx"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", "3", "Upgrade urma"),
        ("classes", "[", "damaged"),
        ("classes", '"abc"', "not a list of names"),
        ("colours", "[[1, 2, 3]]", "3 classes have 1 colours"),
        ("colours", "[[1, 2, 3], [1, 2, 3], [1, 2, 300]]", "from 0 to 255"),
        ("size", "99999x99999", "out of range"),
        ("resize", "lanczos", "not a kind of resize"),
        ("origin", "7", "damaged"),
        ("batch", "0", "from 1 to 256"),
        ("min_size", "16x16", "two ends"),
        ("outputs", '["confidence"]', "Give labels"),
    ],
)
def test_a_wrong_value_is_explained(key, value, message):
    with pytest.raises(InputError, match=rf"m\.onnx.*{message}"):
        ModelInfo.from_metadata(FORMAT_1 | {f"urma.{key}": value}, Path("m.onnx"))


DYNAMIC = replace(INFO, size=Size(64, 32), min_size=Size(32, 16), max_size=Size(128, 64))


def test_a_batch_a_range_and_outputs_are_read_back():
    info = replace(DYNAMIC, batch=4, outputs=("labels", "probabilities"))
    assert ModelInfo.from_metadata(info.to_metadata(), Path("m.onnx")) == info
    assert (info.dynamic, info.input_shape(), INFO.dynamic) == (True, (4, 32, 64, 3), False)


@pytest.mark.parametrize(
    ("frame", "size"),
    [((77, 33), (77, 33)), ((256, 64), (128, 32)), ((16, 16), (32, 32)), ((4000, 20), (128, 16))],
)
def test_a_frame_runs_at_its_own_size_or_the_nearest_of_its_shape(frame, size):
    assert DYNAMIC.size_for(Size(*frame)) == size
    assert INFO.size_for(Size(*frame)) == INFO.size
