"""The self-test of one back end that runs exports."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from urma.benchmarks.self_test.reference import FILES, ODD_SIZE, SIZE, agreement
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels
from urma.export.engine import build_engine
from urma.runtime import Segmenter
from urma.runtime.backends.selection import BACKENDS
from urma.runtime.backends.tensorrt.library import LIBRARIES
from urma.runtime.onnx_metadata import read_info
from urma.system import hardware


def checks(module: str, device: str) -> dict[str, Callable[[], tuple[bool, str]]]:
    int8 = "model.int8-trt.onnx" if module in LIBRARIES else "model.int8.onnx"
    files = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": int8}
    files |= {"fp16 dynamic": "dynamic.fp16.onnx", "fp16 camera": "camera.fp16.onnx"}
    run = _as_engine if module in LIBRARIES else _as_it_is
    found = {name: partial(run, FILES / file, module, device) for name, file in files.items()}
    if module in BACKENDS and BACKENDS[module].bf16_runner and hardware.has_bf16():
        found["bf16"] = partial(_as_it_is, FILES / "model.onnx", module, device, "bf16")
    return dict(found)


def _as_it_is(path: Path, backend: str, device: str, precision: str | None = None) -> tuple[bool, str]:
    """On a GPU the plain path is held to the stored labels too, since the fast one may give way to it."""
    passed, detail, way = _on_a_path(path, backend, device, precision, fast=True)
    if device == "cpu":
        return passed, detail
    if way is None:
        return passed, f"{detail}, on the plain path. The log says why the fast one gave way"
    plain_passed, plain_detail, _ = _on_a_path(path, backend, device, precision, fast=False)
    return passed and plain_passed, f"{detail} with {way}, and {plain_detail} on the plain path"


def _on_a_path(
    path: Path, backend: str, device: str, precision: str | None, *, fast: bool
) -> tuple[bool, str, str | None]:
    with Segmenter(path, backend=backend, device=device, precision=precision, fast=fast) as segmenter:
        if segmenter.info.dynamic:
            found = min(agreement(partial(_at, segmenter, size), size) for size in (SIZE, ODD_SIZE))
        else:
            found = min(agreement(segmenter), agreement(partial(_streamed, segmenter)))
        return *found, segmenter.fast_path


def _streamed(segmenter: Segmenter, frame: Frame) -> Labels:
    """The last of several frames in flight."""
    return list(segmenter.stream([255 - frame] * 3 + [frame]))[-1]


def _at(segmenter: Segmenter, size: Size, frame: Frame) -> Labels:
    """One Segmenter takes every size, since a change of size is where a back end can go wrong."""
    return resize_labels(segmenter(resize_frame(frame, size, segmenter.info.resize)), Size.of(frame))


def _as_engine(path: Path, library: str, device: str) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        engine = Path(folder, path.name).with_suffix(".engine")
        build_engine(path, engine, read_info(path), library=library)
        return _as_it_is(engine, "tensorrt", device)
