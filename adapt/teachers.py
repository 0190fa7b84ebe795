"""A distilled run's teacher: its model, its frames, and the copy that the run keeps."""

from dataclasses import dataclass, replace
from pathlib import Path

from urma.adapt.data.frames import Frames, Survey
from urma.adapt.data.target import Footage, Target
from urma.adapt.labels import previous_run, reference_of
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.model import Model, keep_model
from urma.adapt.models.sources import is_run
from urma.adapt.options import Source
from urma.adapt.settings import DINOV2
from urma.adapt.state.resume import located, recalled
from urma.data.images import Size, parse_size
from urma.errors import InputError
from urma.runs.folder import Run, open_run
from urma.runs.lineage import keep_first_source
from urma.system.files import write_bytes
from urma.system.progress import log


@dataclass(frozen=True)
class Teacher:
    model: Model
    footage: Footage
    frames: Frames  # at the teacher's size
    found: Survey
    cleaned: list[Path]  # its run's pseudo-labels, where they are these frames' and better than its own
    record: dict[str, object]
    hashes: dict[str, str | None]
    run: Run | None  # that adapted or distilled it

    @property
    def reference(self) -> str:
        """For cleaning its labels anew: the one that adapted it, which may be a folder, or none."""
        return reference_of(self.run) or DINOV2

    def without_cleaned(self) -> "Teacher":
        return replace(self, cleaned=[], record=self.record | {"cleaned_labels": 0})

    def keep(self, run: Run) -> None:
        """Copy all that the run needs of it, so that the teacher's own run may go."""
        keep_first_source(run)
        for path in self.cleaned:
            write_bytes(run.pseudo_label_folder / path.name, path.read_bytes())
        kept = Run(run.teacher_folder, {"size": str(self.frames.size)})
        keep_model(self.model, kept)
        write_weights(kept.source_weights, self.model.network.state_dict())


def find_teacher(source: Source, target: Target, earlier: Run | None, size: Size | None = None) -> Teacher:
    """With no model it is the newest run. A run brings its size, and its frames unless others are given."""
    if not earlier and source.model is None:
        source = replace(source, model=open_run().folder)
    is_kept = earlier and "weights" in earlier.record["hashes"]
    name = Path(recalled(earlier, "model", source.model))
    run = open_run(name) if not is_kept and is_run(name) else None
    footage = footage_of(target, earlier, run)
    footage = replace(footage, size=footage.size or size)
    model, hashes, record = source.load(earlier and Run(earlier.teacher_folder, earlier.record))

    inherited = footage.mask if not earlier and target.ignore is None else None
    footage = replace(footage, mask=None) if inherited else footage
    frames, found, footage_record = footage.read(model, earlier)
    own_frames = run and run.record.get("hashes", {}).get("frames") == found.digest
    if inherited and own_frames:
        inherited.announce()
        footage, frames = replace(footage, mask=inherited), replace(frames, ignore=inherited.at(frames.size))
        footage_record["ignore"] = located(inherited.path)
    elif inherited:
        log.warning(
            f"{name} ignored a part of other frames. To ignore it here, pass --ignore {inherited.path}"
        )
    cleaned = (
        sorted(run.pseudo_label_folder.glob("[0-9]*.png")) if run and own_frames and _cleans(run) else []
    )
    record |= footage_record | {"teacher_size": str(frames.size), "cleaned_labels": len(cleaned)}
    digests = {"frames": found.digest, "ignore": footage.mask.digest if footage.mask else None}
    return Teacher(
        model, footage, frames, found, cleaned, record, digests | hashes, previous_run(source.model, earlier)
    )


def footage_of(target: Target, earlier: Run | None, run: Run | None) -> Footage:
    try:
        footage = target.find(earlier or run)
    except InputError as error:
        if not run or any(target.inputs().values()):
            raise
        raise InputError(
            f"The frames of {run.folder} are not where they were. {error} "
            "Say where they are now, with --images DIR or --data DIR."
        ) from error
    size = parse_size(earlier.record["teacher_size"]) if earlier else run.size if run else None
    return replace(footage, size=size)


def _cleans(run: Run) -> bool:
    """Whether a reference cleaned the run's pseudo-labels, and the guard found no fault with the result."""
    if run.product == "student":
        return True  # it holds no others
    outcome = (run.record.get("verdict") or {}).get("outcome")
    return recalled(run, "reference", None, "none") != "none" and outcome in ("better", "unclear")
