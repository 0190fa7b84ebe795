"""Which model and which method: as given, or else as a resumed run recorded them, or else the default."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from urma.adapt.engine import distributed
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.model import Model, keep_model, load_model, load_source
from urma.adapt.models.model_file import read_model_file
from urma.adapt.models.sources import origin
from urma.adapt.settings import (
    DEFAULT_METHOD,
    MAX_STEPS,
    METHODS,
    SettingChanges,
    Settings,
    check_number,
    settings_for,
)
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.resume import located, model_hashes, recalled
from urma.errors import UsageError
from urma.runs.folder import Run
from urma.runs.lineage import keep_first_source
from urma.system.files import StrPath, sha256
from urma.system.progress import log


class LoadedSource(NamedTuple):
    model: Model
    hashes: dict[str, str]
    record: dict[str, object]


@dataclass(frozen=True)
class Source:
    model: StrPath | None
    family: str | None = None
    classes: StrPath | None = None

    def inputs(self) -> dict[str, StrPath | None]:
        return {"model": self.model, "family": self.family, "classes": self.classes}

    def load(self, earlier: Run | None) -> LoadedSource:
        """A resumed run needs nothing but its own copy of the model. One that is named is held against it."""
        if earlier and "weights" in earlier.record["hashes"] and self == Source(None):
            return LoadedSource(
                load_model(earlier.model_file), {"weights": sha256(earlier.source_weights)}, {}
            )
        name, family, classes = (recalled(earlier, key, value) for key, value in self.inputs().items())
        model = load_source(name, family, classes)
        record: dict[str, object] = {
            "model": origin(name),
            "family": model.file.family,
            "classes": located(classes),
        }
        hashes = model_hashes(model, earlier)
        if earlier and "weights" in earlier.record["hashes"] and model.file.output is None:
            model.file = replace(model.file, output=read_model_file(earlier.model_file).output)
        return LoadedSource(model, hashes, record)


def keep_source(source: Model, run: Run, active: ActiveRun) -> None:
    """Copy the source model into the run. The hash of its weights marks the copy as whole."""

    def keep() -> str:
        if not (digest := run.record["hashes"].get("weights")):
            keep_first_source(run)
            keep_model(source, run)
        return kept_whole(source, run.source_weights, digest)

    active.record(hashes=run.record["hashes"] | {"weights": distributed.from_leader(keep)})


def kept_whole(model: Model, path: Path, digest: str | None) -> str:
    """Write the model's weights, unless the file has this hash still. Give the hash that it then has."""
    if digest and path.exists() and sha256(path) == digest:
        return digest
    write_weights(path, model.network.state_dict())
    return sha256(path)


class SettledMethod(NamedTuple):
    name: str
    settings: Settings
    steps: int | None
    minutes: float | None


@dataclass(frozen=True)
class Method:
    name: str | None
    steps: int | None
    minutes: float | None
    changes: SettingChanges
    base: Settings | None = None  # for a name that is none of METHODS

    def fixed(self, earlier: Run) -> dict[str, object]:
        most_steps = recorded_settings(earlier).length.most_steps or earlier.record["steps"]
        steps, minutes = self._length(earlier.record["method"], most_steps)
        return {"method": self.name, "steps": steps, "minutes": minutes}

    def differences(self, earlier: Run) -> dict[str, object]:
        """The changes that a resumed run's settings do not have already."""
        recorded = recorded_settings(earlier)
        then, now = recorded.flat(), recorded.changed(self.changes).flat()
        changed = {name: now[name] for name in self.changes if now[name] != then[name]}
        for name in "reference", "judge":
            if "none" not in (then[name], now[name]):
                changed.pop(name, None)  # an input too
        return changed

    def settle(self, earlier: Run | None) -> SettledMethod:
        if earlier:  # whose minutes became steps once
            settings = recorded_settings(earlier).changed(self.changes)
            return SettledMethod(earlier.record["method"], settings, earlier.record["steps"], None)
        name = DEFAULT_METHOD if self.name is None else self.name
        settings = self.base.changed(self.changes) if self.base else settings_for(name, **self.changes)
        most_steps = (self.base or METHODS[name]).length.most_steps
        return SettledMethod(name, settings, *self._length(name, most_steps))

    def _length(self, name: str, most_steps: int) -> tuple[int | None, float | None]:
        check_number("steps", self.steps or 0, 0, MAX_STEPS)
        check_number("minutes", self.minutes or 0, 0, 10**6, whole=False)
        if self.steps is not None and self.minutes is not None:
            raise UsageError("--steps and --minutes both set the run's length. Give one.")
        if not most_steps and (self.steps or self.minutes):
            log.warning(f"{name} takes no training steps, so --steps and --minutes do not apply.")
            return 0, None
        return self.steps, self.minutes


def recorded_settings(run: Run) -> Settings:
    """The run's own, whatever its method's are today. One that was added since is off."""
    return Settings().changed({name: recalled(run, name, None) for name in run.record["settings"]})
