"""Building a TensorRT engine from an ONNX file. It needs neither torch nor onnx."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from urma.errors import InputError, UnavailableError, install_hint
from urma.export.engine_check import check_engine
from urma.runtime.backends.runner import checked_info
from urma.runtime.backends.selection import check_content
from urma.runtime.backends.tensorrt.engine_record import EngineRecord, record_path, write_record
from urma.runtime.backends.tensorrt.library import (
    RTX,
    describe_tensor,
    find_gpu,
    import_tensorrt,
    installed,
    load_plugins,
    logger,
)
from urma.runtime.backends.tensorrt.support import unsupported
from urma.runtime.cuda.drivers import open_driver
from urma.runtime.info import INPUT, ModelInfo
from urma.runtime.onnx_metadata import read_info
from urma.system.files import StrPath, existing_file, set_aside, write_bytes
from urma.system.progress import log

TIMING_CACHE = "timing.cache"


class RefusedError(UnavailableError):
    """TensorRT lacks something that the graph uses."""


class BuildError(UnavailableError):
    """TensorRT reads the graph, and cannot build it for this GPU."""


def engine_from_onnx(source: StrPath) -> Path:
    """Build FILE.engine and its record beside FILE.onnx, for this machine's GPU, and give the engine's path.

    The timing cache is kept in that folder. With a GPU, the engine is run before it replaces an earlier one.
    """
    source = existing_file(Path(source), "model")
    check_content(source)
    info = read_info(source)
    engine = source.with_suffix(".engine")
    with TemporaryDirectory(prefix=".engine-", dir=source.parent) as staging:
        _build_bare(source, draft := Path(staging, engine.name), info)
        log.info(f"Built {engine.name}. {check_engine(draft, source)}")
        if not record_path(engine).exists():
            set_aside("has no record of urma's", engine)
        draft.replace(engine)
        record_path(draft).replace(record_path(engine))
    return engine


def _build_bare(source: Path, engine: Path, info: ModelInfo | None) -> None:
    try:
        build_engine(source, engine, info, source.with_name(TIMING_CACHE))
    except RefusedError as error:
        if info and info.precision == "int8" and not source.stem.endswith("-trt"):
            raise InputError(
                f"{source} is INT8 in the form for CPUs, which TensorRT refuses. "
                "Give model.int8-trt.onnx, which urma export --int8 writes beside it."
            ) from None
        raise RefusedError(f"{source} gives no engine: {error}") from None


def build_engine(
    source: Path,
    engine: Path,
    info: ModelInfo | None,
    timing_cache: Path | None = None,
    library: str | None = None,
) -> None:
    """Write the engine and its record. UnavailableError says why this machine can build none.

    A graph with free sides gets one optimisation profile, from `info.shape_range`. `timing_cache` is a file,
    read if it is there and then written, that spares later builds the timing of kernels. tensorrt_rtx times
    no kernels, and writes none. `library` is the builder's module, by default the best that works here.
    """
    trt = _library(library)
    builder, network, _parser = _parse(trt, source.read_bytes(), source)  # the parser owns the weights
    inputs, outputs = (
        [describe_tensor(one.name, one.dtype, one.shape) for one in map(get, range(count))]
        for get, count in ((network.get_input, network.num_inputs), (network.get_output, network.num_outputs))
    )
    info = checked_info(source, inputs, outputs, info)
    log.info(f"Building {engine.name} with {trt.__name__} {trt.__version__}")
    config = _configure(trt, builder, info, free=None in inputs[0].shape)
    cache = _attach_cache(trt, config, timing_cache) if timing_cache and _times_kernels(trt) else None
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise _not_built(trt, engine, info)
    write_bytes(engine, bytes(plan))
    gpu = None if trt.__name__ == RTX else find_gpu()
    write_record(engine, EngineRecord(builder=trt.__name__, version=trt.__version__, gpu=gpu, info=info))
    if timing_cache and cache is not None and (timings := cache.serialize()) is not None:
        write_bytes(timing_cache, bytes(timings))


def _not_built(trt: ModuleType, engine: Path, info: ModelInfo) -> BuildError:
    reason, gpu = logger(trt).take_errors(), find_gpu()
    if re.search(r"out ?of ?memory|insufficient (memory|workspace)", reason, re.IGNORECASE):
        way_out = "Close other programs, or use a smaller --size."
    elif "FP32 GEMM" in reason and info.precision == "fp32":
        way_out = "Export with --fp16, whose graph it may take, or run the ONNX file."
    else:
        way_out = "Run the ONNX file, or install a TensorRT release that supports this GPU and graph."
    target = f" for {gpu}" if gpu else ""
    return BuildError(f"{trt.__name__} could not build {engine.name}{target}: {reason}. {way_out}")


def check_parses(graph: bytes) -> None:
    _parse(_library(), graph)


def _configure(trt: ModuleType, builder: Any, info: ModelInfo, *, free: bool) -> Any:
    config = _started(trt, builder.create_builder_config())
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round fp32 products to fp16's digits
    if trt.__name__ == RTX and (gpu := find_gpu()) and gpu.capability == "7.5":
        config.num_compute_capabilities = 1  # its default target starts one generation later
        config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    if free:
        profile = _started(trt, builder.create_optimization_profile())
        profile.set_shape(INPUT, *info.shape_range)
        _started(trt, config.add_optimization_profile(profile) >= 0 or None)
    return config


def _times_kernels(trt: ModuleType) -> bool:
    return trt.__name__ != RTX


def _attach_cache(trt: ModuleType, config: Any, path: Path) -> Any:
    """The kept cache, or an empty one where that is damaged or comes from another GPU or version."""
    for content in [path.read_bytes(), b""] if path.is_file() else [b""]:
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            return cache
        log.debug(f"The timing cache {path} was not used: {logger(trt).take_errors()}")
    return None


def _library(chosen: str | None = None) -> ModuleType:
    """A builder whose engines load on this machine's GPU. With no GPU, only tensorrt_rtx builds."""
    gpu, reasons = find_gpu(), []
    for name in [chosen] if chosen else [name for name in installed() if name == RTX or gpu]:
        trt = import_tensorrt(name)
        if not (gpu and (reason := unsupported(name, gpu, trt.__version__))):
            return trt
        reasons.append(reason)
    if gpu:
        absent = unsupported("tensorrt", gpu) or f"TensorRT is not installed. {install_hint('gpu')}"
        raise UnavailableError(reasons[0] if reasons else absent)
    rtx = f"{install_hint('rtx')}. It builds engines for RTX cards, and needs no GPU to do so."
    if installed():
        try:
            open_driver(0)
        except UnavailableError as error:
            raise UnavailableError(
                f"tensorrt builds only on a GPU. {str(error).rstrip('.')}. {rtx}"
            ) from None
    raise UnavailableError(f"TensorRT is not installed. {rtx} For other NVIDIA GPUs, install urma[gpu].")


def _parse(trt: ModuleType, graph: bytes, path: Path | None = None) -> tuple[Any, Any, Any]:
    load_plugins(trt)
    logger(trt).take_errors()
    try:
        builder = trt.Builder(logger(trt))
    except TypeError:  # how the bindings report that TensorRT gave them a null pointer
        builder = _started(trt, None)
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = _started(trt, builder.create_network(flags))
    parser = trt.OnnxParser(network, logger(trt))
    if not (parser.parse(graph, str(path)) if path else parser.parse(graph)):  # weights may lie beside it
        cause, what = logger(trt).take_errors(), "the graph"
        if parser.num_errors:
            error = parser.get_error(0)
            what = f"the node {error.node_name()}" if error.node_name() else what
            cause = " ".join(error.desc().split())[:300].rstrip(".")
        raise RefusedError(f"{trt.__name__} refuses {what} ({cause}). Write that layer with other operators.")
    return builder, network, parser


def _started(trt: ModuleType, result: Any) -> Any:
    if result is None:
        raise UnavailableError(
            f"{trt.__name__} could not set up a build: {logger(trt).take_errors()}. Check the NVIDIA driver."
        )
    return result
