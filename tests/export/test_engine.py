"""Engines from the real tensorrt_rtx builder, which needs no GPU."""

import shutil
import subprocess
import sys
from dataclasses import replace

import onnx
import pytest

from support.graphs import FULL, INFO, write_onnx
from urma import InputError, UnavailableError
from urma.benchmarks.self_test.reference import FILES
from urma.export import engine
from urma.export.engine import TIMING_CACHE, engine_from_onnx
from urma.runtime import ModelInfo
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import load_plugins
from urma.runtime.cuda.driver import Gpu

trt = pytest.importorskip("tensorrt_rtx", reason="engines here need urma[rtx]")


@pytest.fixture(autouse=True)
def configs(monkeypatch):
    """What each build asked of the builder."""
    seen, build = [], trt.Builder.build_serialized_network

    def watched(builder, network, config):
        seen.append(config)
        return build(builder, network, config)

    monkeypatch.setattr(engine, "installed", lambda: ["tensorrt_rtx"])
    monkeypatch.setattr(trt.Builder, "build_serialized_network", watched)
    return seen


def test_a_dynamic_file_gets_a_profile_of_its_range(tmp_path, monkeypatch, configs):
    shapes, add = [], trt.IBuilderConfig.add_optimization_profile

    def watched(config, profile):
        shapes.extend(tuple(shape) for shape in profile.get_shape("image"))
        return add(config, profile)

    monkeypatch.setattr(trt.IBuilderConfig, "add_optimization_profile", watched)
    built = engine_from_onnx(write_onnx(tmp_path / "a modèl.fp16.onnx", FULL))
    assert (built.name, read_record(built).info) == ("a modèl.fp16.engine", FULL)
    assert shapes == [(2, 16, 16, 3), (2, 17, 23, 3), (2, 40, 48, 3)]
    assert not configs[0].get_flag(trt.BuilderFlag.TF32)


def test_a_dynamic_batch_gets_a_profile_from_one_frame_to_its_most(tmp_path, monkeypatch):
    shapes, add = [], trt.IBuilderConfig.add_optimization_profile

    def watched(config, profile):
        shapes.extend(shape[0] for shape in profile.get_shape("image"))
        return add(config, profile)

    monkeypatch.setattr(trt.IBuilderConfig, "add_optimization_profile", watched)
    engine_from_onnx(write_onnx(tmp_path / "m.onnx", replace(INFO, batch=8, dynamic_batch=True)))
    assert shapes == [1, 1, 8]


@pytest.mark.parametrize("builders", [["tensorrt_rtx"], []])
def test_no_engine_is_built_that_the_card_cannot_load(tmp_path, monkeypatch, builders):
    monkeypatch.setattr(engine, "installed", lambda: builders)
    monkeypatch.setattr(engine, "find_gpu", lambda: Gpu("H100", "9.0"))
    with pytest.raises(UnavailableError, match=r"Install urma\[gpu\]") as refusal:
        engine_from_onnx(write_onnx(tmp_path / "m.onnx"))
    assert "urma[rtx]" not in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_another_tools_file_is_described_by_its_tensors(tmp_path):
    built = engine_from_onnx(write_onnx(tmp_path / "m.onnx", None, shape=(3, 17, 23, 3)))
    assert read_record(built).info == ModelInfo(size=INFO.size, batch=3)


def test_a_turing_card_gets_an_engine_for_itself(tmp_path, monkeypatch, configs):
    monkeypatch.setattr(engine, "find_gpu", lambda: Gpu("RTX 2080", "7.5"))
    engine_from_onnx(write_onnx(tmp_path / "m.onnx"))
    assert configs[0].get_compute_capability(0) == trt.ComputeCapability.SM75


@pytest.mark.parametrize("target", [name for name in trt.ComputeCapability.__members__ if name[:2] == "SM"])
def test_every_target_builds_every_kind_of_export_but_fp32_on_turing(tmp_path, monkeypatch, target):
    def aimed(*given, configure=engine._configure, **options):
        config = configure(*given, **options)
        config.num_compute_capabilities = 1
        assert config.set_compute_capability(getattr(trt.ComputeCapability, target), 0)
        return config

    monkeypatch.setattr(engine, "_configure", aimed)
    for name in ("model", "model.fp16", "model.int8-trt", "dynamic.fp16", "camera.fp16"):
        source = shutil.copy(FILES / f"{name}.onnx", tmp_path)
        if (target, name) == ("SM75", "model"):
            with pytest.raises(UnavailableError, match=r"FP32 GEMM is not supported.*--fp16"):
                engine_from_onnx(source)
        else:
            assert engine_from_onnx(source).stat().st_size


def test_plugins_are_registered_before_a_graph_is_parsed(tmp_path, monkeypatch):
    calls, parser = [], trt.OnnxParser
    monkeypatch.setattr(trt, "init_libnvinfer_plugins", lambda *_: calls.append("plugins"))
    monkeypatch.setattr(trt, "OnnxParser", lambda *given: calls.append("parser") or parser(*given))
    load_plugins.cache_clear()
    engine_from_onnx(write_onnx(tmp_path / "m.onnx"))
    load_plugins.cache_clear()
    assert calls == ["plugins", "parser"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_timing_cache_is_kept_and_a_damaged_one_is_replaced(tmp_path, monkeypatch):
    """tensorrt_rtx has the calls, and puts no timings in the cache."""
    given, create = [], trt.IBuilderConfig.create_timing_cache
    monkeypatch.setattr(engine, "_times_kernels", lambda trt: True)
    monkeypatch.setattr(
        trt.IBuilderConfig, "create_timing_cache", lambda own, blob: given.append(blob) or create(own, blob)
    )
    source, cache = write_onnx(tmp_path / "m.onnx"), tmp_path / TIMING_CACHE
    engine_from_onnx(source)
    kept = cache.read_bytes()
    engine_from_onnx(source)
    assert kept and given == [b"", kept]
    cache.write_bytes(b"damaged" * 40)
    engine_from_onnx(source)
    assert not cache.read_bytes().startswith(b"damaged")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ("input", "labels")}, "takes 'input'"),
        ({"info": None, "shape": (1, "h", "w", 3)}, "leaves its height or width free"),
    ],
)
def test_a_file_that_breaks_the_contract_gets_no_engine(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        engine_from_onnx(write_onnx(tmp_path / "m.onnx", **options))
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(
    ("precision", "error", "message"),
    [("int8", InputError, r"Give model\.int8-trt\.onnx"), ("fp32", UnavailableError, "refuses the node odd")],
)
def test_a_refused_file_names_the_way_out(tmp_path, precision, error, message):
    model = onnx.load(path := write_onnx(tmp_path / "m.onnx", replace(INFO, precision=precision)))
    model.graph.node[1].op_type, model.graph.node[1].name = "Unheard", "odd"
    onnx.save(model, path)
    with pytest.raises(error, match=message):
        engine_from_onnx(path)


def test_an_engine_is_built_with_no_torch_no_onnx_and_no_onnxruntime(tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None)\n"
        "from urma.export.engine import engine_from_onnx; print(engine_from_onnx(sys.argv[1]).name)"
    )
    command = [sys.executable, "-c", code, write_onnx(tmp_path / "m.onnx")]
    assert subprocess.check_output(command, text=True) == "m.engine\n"


def test_an_engine_that_another_tool_built_is_kept(tmp_path):
    (tmp_path / "m.engine").write_text("trtexec's")
    engine_from_onnx(write_onnx(tmp_path / "m.onnx"))
    assert (tmp_path / "m.1.engine").read_text() == "trtexec's"
