"""The reference's features of some frames, which outlive a run so that a run with labels can read them."""

from collections.abc import Iterator
from pathlib import Path

from urma.adapt.engine import distributed
from urma.adapt.state.cache import Cache, read_saved
from urma.errors import InputError
from urma.runs.folder import Run
from urma.system.files import write_bytes


def keep_features(cache: Cache, run: Run) -> None:
    distributed.from_leader(lambda: len([*_copied(cache.folder, run.feature_folder)]))


def reuse_features(folder: Path | None, cache: Cache) -> list[int]:
    """Bring an earlier run's into the cache, and give the numbers of their frames."""
    return cache.once("reused", lambda: sorted(set(_copied(folder, cache.folder))) if folder else [])


def _copied(source: Path, target: Path) -> Iterator[int]:
    for path in source.glob("features-*/[0-9]*.pt"):
        try:
            read_saved(path)
        except InputError:  # it is computed again
            continue
        write_bytes(target / path.relative_to(source), path.read_bytes())
        yield int(path.stem)
