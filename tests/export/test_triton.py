from dataclasses import replace

import pytest
from google.protobuf import text_format, wrappers_pb2

from support.fake_gpu_tensorrt import write_engine
from support.graphs import FULL, INFO, write_onnx
from urma import InputError
from urma.export.triton import _escaped, write_triton
from urma.runtime.cuda.driver import Gpu

GPU = Gpu("L4", "8.9")


def test_each_file_becomes_a_model_with_its_shapes(tmp_path):
    graph = write_onnx(tmp_path / "model.fp16.onnx", FULL)
    engine = write_engine(write_onnx(tmp_path / "model.onnx"), GPU)
    first, second = write_triton([graph, engine], tmp_path / "triton")
    assert (first / "1/model.onnx").read_bytes() == graph.read_bytes()
    assert (second / "1/model.plan").read_bytes() == engine.read_bytes()
    assert (first / "config.pbtxt").read_text().splitlines()[1:8] == [
        'name: "model_fp16_onnx"',
        'backend: "onnxruntime"',
        "max_batch_size: 0",
        'input [{ name: "image" data_type: TYPE_UINT8 dims: [2, -1, -1, 3] }]',
        'output [{ name: "labels" data_type: TYPE_UINT8 dims: [2, -1, -1] }]',
        'output [{ name: "confidence" data_type: TYPE_FP32 dims: [2, -1, -1] }]',
        'output [{ name: "probabilities" data_type: TYPE_FP32 dims: [2, 3, -1, -1] }]',
    ]
    config = (second / "config.pbtxt").read_text()
    assert second.name == "model_engine" and 'backend: "tensorrt"' in config and "[1, 17, 23, 3]" in config


def test_files_that_triton_cannot_use_are_left_out_and_int8_stays_on_the_cpu(tmp_path):
    int8 = replace(INFO, precision="int8")
    source = write_onnx(tmp_path / "model.int8-trt.onnx", int8)
    unfit = [source, write_engine(source, GPU, int8, builder="tensorrt_rtx")]
    [model] = write_triton([*unfit, write_onnx(tmp_path / "model.int8.onnx", int8)], tmp_path / "triton")
    assert model.name == "model_int8_onnx" and "KIND_CPU" in (model / "config.pbtxt").read_text()
    with pytest.raises(InputError, match="can serve none"):
        write_triton(unfit, tmp_path / "triton")


def test_onnx_runtime_is_told_to_leave_tf32_off_and_tensorrt_is_not(tmp_path):
    graph = write_onnx(tmp_path / "model.onnx")
    models = write_triton([graph, write_engine(graph, GPU)], tmp_path / "triton")
    option = '{ name: "cuda" parameters { key: "use_tf32" value: "0" } }'
    assert [option in (model / "config.pbtxt").read_text() for model in models] == [True, False]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_new_weights_become_a_version_and_the_old_one_stays_served(tmp_path):
    path = write_onnx(tmp_path / "model.onnx")
    [model] = write_triton([path], tmp_path / "triton")
    with (model / "config.pbtxt").open("a") as config:
        config.write("instance_group [{ count: 2 }]\n")
    before = contents(model)
    assert b"version_policy { specific { versions: [1] } }" in before["config.pbtxt"]
    write_triton([path], tmp_path / "triton")
    assert contents(model) == before
    write_triton([write_onnx(path, replace(INFO, origin={"weights_sha256": "other"}))], tmp_path / "triton")
    assert contents(model) == {**before, "2/model.onnx": path.read_bytes()}


def test_a_config_that_serves_the_highest_version_is_held_to_the_one_that_it_has(tmp_path):
    path = write_onnx(tmp_path / "model.onnx")
    [model] = write_triton([path], tmp_path / "triton")
    config = model / "config.pbtxt"
    config.write_text(config.read_text().partition("version_policy")[0])
    (model / "1").rename(model / "9")
    write_triton([write_onnx(path, replace(INFO, model="student"))], tmp_path / "triton")
    assert config.read_text().endswith("versions: [9] } }\n") and (model / "10/model.onnx").is_file()


@pytest.mark.parametrize(
    "other", [FULL, replace(INFO, names=INFO.names[::-1]), replace(INFO, batch=8, dynamic_batch=True)]
)
def test_another_interface_needs_a_name_of_its_own(tmp_path, other):
    path, repository = write_onnx(tmp_path / "model.onnx"), tmp_path / "triton"
    [model] = write_triton([path], repository)
    before = contents(repository)
    files = [write_onnx(tmp_path / "model.fp16.onnx", other), write_onnx(path, other)]
    with pytest.raises(InputError, match="Pass --name"):
        write_triton(files, repository)
    assert contents(repository) == before
    assert write_triton(files, repository, "night") == [repository / "night"]
    assert (repository / "night/1/model.onnx").read_bytes() == path.read_bytes()
    assert before.items() < contents(repository).items() and model.is_dir()


def test_a_dynamic_batch_is_batched_by_triton_with_a_cuda_graph_for_each_size(tmp_path):
    info = replace(INFO, batch=3, dynamic_batch=True)
    [model] = write_triton([write_engine(write_onnx(tmp_path / "m.onnx", info), GPU, info)], tmp_path / "t")
    config = (model / "config.pbtxt").read_text()
    for words in (
        "max_batch_size: 3",
        "dims: [17, 23, 3]",
        "dims: [17, 23]",
        "dynamic_batching",
        "graphs: true",
    ):
        assert words in config
    assert config.count("graph_spec") == 3


def test_anothers_model_is_refused(tmp_path):
    path = write_onnx(tmp_path / "model.onnx")
    [model] = write_triton([path], tmp_path / "triton")
    (model / "config.pbtxt").write_text("name: 'mine'")
    with pytest.raises(InputError, match="urma did not write it"):
        write_triton([path], tmp_path / "triton")
    assert (model / "config.pbtxt").read_text() == "name: 'mine'"


@pytest.mark.parametrize("text", ['" } } backend: "python', "a\\\nb\\", "街 é\x00\x7f1", '["Z\\u00fcrich"]'])
def test_text_stays_text_in_the_config(text):
    assert text_format.Parse(f'value: "{_escaped(text)}"', wrappers_pb2.StringValue()).value == text
