"""export(): build and check everything aside, then move it into the run."""

import shutil
from dataclasses import replace
from pathlib import Path

from urma.data.images import MAX_SIDE, MIN_SIDE, Size, SizeLike, parse_size
from urma.errors import UsageError
from urma.export.engine import TIMING_CACHE
from urma.export.preflight import require_packages
from urma.export.record import NAME, Exported, intact_files, write_record
from urma.export.triton import write_triton
from urma.runs.folder import open_run
from urma.runs.locks import holding
from urma.runtime.backends.tensorrt.engine_record import record_path
from urma.runtime.info import CONFIDENCE, LABELS, PROBABILITIES, ModelInfo
from urma.system.files import StrPath
from urma.system.scratch import staging_for


def export(
    run: StrPath | None = None,
    *,
    fp16: bool = False,
    int8: bool = False,
    size: SizeLike | None = None,
    camera: SizeLike | None = None,
    batch_size: int = 1,
    dynamic: bool = False,
    min_size: SizeLike | None = None,
    max_size: SizeLike | None = None,
    confidence: bool = False,
    probabilities: bool = False,
    triton: StrPath | None = None,
) -> Exported:
    """Write the run's model to RUN/export as ONNX and as an engine, each checked against torch.

    `run` defaults to the newest under runs/, and `size` to the run's. A `dynamic` export takes any size from
    `min_size` to `max_size`, by default half and twice `size`, and giving either makes it dynamic.
    With `camera`, the files take and give that size, and resize to `size` inside the graph.
    `triton` is a folder for a Triton model repository of all that RUN/export then holds.
    A file that fails its check raises CheckError, and RUN/export stays as it was.
    """
    chosen, smallest, largest, frames = (
        None if one is None else parse_size(one) for one in (size, min_size, max_size, camera)
    )
    if frames and (dynamic or smallest or largest):
        raise UsageError(
            "--camera fixes the frames' size, and --dynamic, --min-size and --max-size leave it free. "
            "Give one or the other."
        )
    opened = open_run(run)
    chosen = chosen or opened.size
    if dynamic or smallest or largest:
        smallest = smallest or Size(*(max(side // 2, MIN_SIDE) for side in chosen))
        largest = largest or Size(*(min(2 * side, MAX_SIDE) for side in chosen))
    if smallest == chosen == largest:
        smallest = largest = None
    outputs = LABELS, *[CONFIDENCE] * confidence, *[PROBABILITIES] * probabilities
    shape = ModelInfo(size=chosen, min_size=smallest, max_size=largest, batch=batch_size, outputs=outputs)
    if frames and frames != chosen:
        shape = replace(shape, size=frames, network_size=chosen)
    require_packages()
    from urma.export.staging import StagedExport

    folder = opened.export_folder
    with holding(opened.folder), staging_for(folder) as staging:
        earlier = intact_files(folder)
        if (folder / TIMING_CACHE).is_file():
            shutil.copy(folder / TIMING_CACHE, staging)
        exported = StagedExport(opened, shape, staging, earlier).build(fp16=fp16, int8=int8)
        changed = {*exported.removed, *(file.name for file in exported.files)}
        write_record(staging, exported, [file for file in earlier.values() if file.name not in changed])
        _publish(staging, exported)
    if triton is None:
        return exported
    write_triton([folder / name for name in intact_files(folder)], triton)
    return replace(exported, triton=Path(triton))


def _publish(staging: Path, exported: Exported) -> None:
    """Old files go before their sources change, so that a kill leaves none beside a source not its own."""
    folder = exported.folder
    folder.mkdir(exist_ok=True)
    names = [file.name for file in exported.files]  # each comes after the one that it was made from
    for name in (*exported.removed, *reversed(names[1:])):
        (folder / name).unlink(missing_ok=True)
        if name.endswith(".engine"):
            record_path(folder / name).unlink(missing_ok=True)
    for name in (*names, NAME):
        if name.endswith(".engine"):
            record_path(staging / name).replace(record_path(folder / name))
        (staging / name).replace(folder / name)
    if (staging / TIMING_CACHE).is_file():
        (staging / TIMING_CACHE).replace(folder / TIMING_CACHE)
