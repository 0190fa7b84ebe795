"""Before a run resumes, its damaged cached files are removed. What is absent is then made again."""

import shutil
import struct
from pathlib import Path

from PIL import Image

from urma.adapt.methods.pseudo_labels import ROUND
from urma.adapt.methods.reference import read_scores
from urma.adapt.state.cache import read_saved
from urma.adapt.state.checkpointing import state_file
from urma.errors import InputError, listing
from urma.runs.folder import Run
from urma.system.prefetch import prefetch
from urma.system.progress import log, track


def remove_damaged(run: Run) -> None:
    if not state_file(run).exists():  # deleted, perhaps, so what came of its steps is of other weights
        for pattern in f"{ROUND}*", "check-[1-9]*", "likeness":
            for folder in run.resume_folder.glob(pattern):
                shutil.rmtree(folder)
    found = (*run.resume_folder.rglob("[!.]*.*"), *run.pseudo_label_folder.glob("[0-9]*.png"))
    paths = sorted(path for path in found if path.suffix in _READERS and path != state_file(run))
    verdicts = track(prefetch(_is_whole, paths), "Checking the saved work", len(paths))
    damaged = [path for path, whole in zip(paths, verdicts, strict=True) if not whole]
    copies = [path for path in damaged if path.parent == run.pseudo_label_folder and run.product == "student"]
    for path in damaged:
        if path.suffix == ".png" and path.parent.name.startswith(ROUND):
            # The frame's label is still the last round's, which would pass for this one's.
            (run.pseudo_label_folder / path.name).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    if remade := [path for path in damaged if path not in copies]:
        log.warning(f"Making damaged files again: {listing(remade, 3)}")
    if copies:
        log.warning(f"The teacher's own labels stand in for damaged ones: {listing(copies, 3)}")


def _is_whole(path: Path) -> bool:
    try:
        _READERS[path.suffix](path)
    except (InputError, OSError, SyntaxError, ValueError, IndexError, struct.error):
        return False
    return True


def _verify_png(path: Path) -> None:
    """By its checksums, which decoding does not read."""
    with Image.open(path, formats=["PNG"]) as image:
        image.verify()


_READERS = {".pt": read_saved, ".png": _verify_png, ".safetensors": read_scores}
