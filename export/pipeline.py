"""export(): build and check everything aside, then move it into the export's folder."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from urma.data.images import SizeLike, parse_size
from urma.data.tiles import NO_TILES, chosen_tiling
from urma.errors import CheckError, InputError, UsageError
from urma.export.engine import TIMING_CACHE
from urma.export.interface import Request, exported_info, parse_batch
from urma.export.preflight import require_packages
from urma.export.record import EARLIER, NAME, Exported, ExportedFile, intact_files, write_record
from urma.export.triton import add_to_repository, check_name
from urma.runs.folder import Run, open_run
from urma.runs.locks import LOCK, holding
from urma.runtime.backends.tensorrt.engine_record import read_record, record_path
from urma.runtime.info import ModelInfo
from urma.system.files import StrPath, set_aside, sha256
from urma.system.scratch import staging_for


def export(
    run: StrPath | None = None,
    *,
    fp16: bool = False,
    int8: bool = False,
    size: SizeLike | None = None,
    tile: SizeLike | None = None,
    camera: SizeLike | None = None,
    batch_size: int | str | None = None,
    dynamic: bool = False,
    min_size: SizeLike | None = None,
    max_size: SizeLike | None = None,
    confidence: bool = False,
    probabilities: bool = False,
    out: StrPath | None = None,
    triton: StrPath | None = None,
    name: str | None = None,
    allow_worse: bool = False,
) -> Exported:
    """Write the run's model to `out`, or RUN/export, as ONNX and as an engine, each checked against torch.

    `run` defaults to the newest under runs/, and `size` to the run's. A `dynamic` export takes any size from
    `min_size` to `max_size`, by default half and twice `size`, and giving either makes it dynamic.
    With `camera`, the files take and give that size, and resize to `size` inside the graph.
    With `tile`, by default the run's, the runtime blends tiles of each frame, which it first gives `size`.
    `batch_size` is a number, by default 1, or "dynamic".

    Where the folder holds an export, the new files get its input and outputs, and other ones are refused.
    `triton` is a Triton model repository that gets every file, or with `name` the one that was asked for.
    A run whose verdict is "worse" needs `allow_worse`. A file that fails its check raises CheckError, and
    the folder stays as it was.
    """
    sizes = {"size": size, "camera": camera, "min_size": min_size, "max_size": max_size}
    request = Request(
        **{key: None if one is None else parse_size(one) for key, one in sizes.items()},
        tile=tiling.tile if (tiling := chosen_tiling(tile, None, None)) else tile and NO_TILES,
        batch=parse_batch(batch_size),
        dynamic=dynamic or None,
        confidence=confidence or None,
        probabilities=probabilities or None,
    )
    check_name(name, triton)
    opened = open_run(run)
    if not allow_worse:
        _check_verdict(opened)
    folder = opened.export_folder if out is None else Path(out)
    require_packages()
    with _staging(opened, folder) as staging:
        interface, earlier = _interface(request, opened, folder), intact_files(folder)
        from urma.export.staging import StagedExport

        if (folder / TIMING_CACHE).is_file():
            shutil.copy(folder / TIMING_CACHE, staging)
        exported = StagedExport(opened, interface, staging, folder, earlier).build(fp16=fp16, int8=int8)
        changed = {*exported.set_aside, *(file.name for file in exported.files)}
        write_record(staging, exported, [file for file in earlier.values() if file.name not in changed])
        strangers = [one.name for one in exported.files if _is_strangers(folder / one.name, one, earlier)]
        exported = replace(exported, set_aside=(*exported.set_aside, *strangers))
        _publish(staging, exported)
    if triton is None:
        return exported
    names = exported.asked if name else intact_files(folder)
    served = add_to_repository([folder / one for one in names], triton, name)
    return replace(exported, triton=Path(triton), served=tuple(served))


def _check_verdict(run: Run) -> None:
    verdict = run.record.get("verdict") or {}
    if verdict.get("outcome") == "worse":
        raise CheckError(
            f"The verdict on {run.folder} is 'worse', so it was not exported. {verdict.get('text', '')}",
            "To export it all the same, pass --allow-worse.",
        )


@contextmanager
def _staging(run: Run, folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, under a lock that keeps other exports out of `folder`."""
    with ExitStack() as stack:
        home = run.folder
        if folder.resolve() != run.export_folder.resolve():
            _check_free(folder)
            if not folder.exists():
                folder.mkdir(parents=True)
                stack.callback(_remove_if_unused, folder)
            home = folder
        stack.enter_context(holding(home))
        yield stack.enter_context(staging_for(folder, home))


def _check_free(folder: Path) -> None:
    if folder.is_file() or (any(folder.glob("[!.]*")) and not exported_info(folder)):
        raise InputError(f"{folder} is neither an empty folder nor an export. Choose another --out.")


def _remove_if_unused(folder: Path) -> None:
    if not any(folder.glob("[!.]*")):
        with suppress(OSError):
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()


def _interface(request: Request, run: Run, folder: Path) -> ModelInfo:
    if (earlier := exported_info(folder)) is None:
        return request.interface(run.size, run.tiling)
    if earlier.origin.get("weights_sha256") != sha256(run.product_weights):
        raise UsageError(
            f"{folder} holds an export of other weights than those of {run.folder}. "
            "Pass --out with another folder, or delete that one first."
        )
    request.check_agrees(earlier, folder)
    return earlier


def _is_strangers(path: Path, new: ExportedFile, earlier: dict[str, ExportedFile]) -> bool:
    """Whether someone edited this file or put it there, so that no export could make it again."""
    if path.name in earlier or not path.is_file():
        return False
    if path.suffix == ".engine":
        with suppress(InputError):
            return not read_record(path)
    return sha256(path) != new.sha256


def _publish(staging: Path, exported: Exported) -> None:
    """Old files go before their sources change, so that a kill leaves none beside a source not its own."""
    folder = exported.folder
    folder.mkdir(exist_ok=True)
    names = [file.name for file in exported.files]  # each comes after the one that it was made from
    for name in exported.set_aside:
        (folder / EARLIER).mkdir(exist_ok=True)
        for path in filter(Path.exists, _with_record(folder / name)):
            set_aside("was set aside before", folder / EARLIER / path.name)
            path.replace(folder / EARLIER / path.name)
    for name in reversed(names[1:]):
        for path in _with_record(folder / name):
            path.unlink(missing_ok=True)
    for name in (*names, NAME, TIMING_CACHE):
        for path in filter(Path.exists, _with_record(staging / name)):
            path.replace(folder / path.name)


def _with_record(path: Path) -> list[Path]:
    return [record_path(path), path] if path.suffix == ".engine" else [path]
