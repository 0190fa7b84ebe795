"""The whole path on generated streets: train, adapt, export and bench, in the current folder."""

import re
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path

from urma.adapt import adapt, train
from urma.adapt.compute.devices import pick_device
from urma.adapt.models.model import load_model
from urma.adapt.settings import check_number
from urma.benchmarks.bench import bench
from urma.benchmarks.demo.picture import comparison
from urma.benchmarks.demo.streets import CLASSES, SOURCE, TARGET, write_streets
from urma.benchmarks.results import Report
from urma.benchmarks.splits import GENERATED
from urma.data.datasets import find_city
from urma.errors import InputError
from urma.export import export
from urma.runs.folder import Run
from urma.system.files import replacing, write_bytes
from urma.system.progress import log

FOLDER = Path("demo")
DATA = FOLDER / "data"
PICTURE = FOLDER / "picture.png"
DEFAULTS = Path("urma.toml")

_NOTICE = FOLDER / GENERATED
_MODEL_FILE = """\
# How urma builds and feeds the demo's network. Paths are relative to this file.
build = "network.py:DemoNet"
head = "head"
classes = "../data/classes.csv"

[input]
channels = "rgb"
scale = 255
mean = [0.5, 0.5, 0.5]
std = [0.25, 0.25, 0.25]
"""
_DEFAULTS = f"""\
# Defaults for urma's options, from urma demo. Once you edit this file, the demo leaves it alone.
model = "MODEL"
data = "{DATA.as_posix()}"
city = "{TARGET.name}"
reference = "none"  # so that urma adapt downloads nothing. Remove this line for real frames.
"""


@dataclass(frozen=True)
class Plan:
    size: tuple[int, int] = (160, 80)
    train_frames: int = 96
    test_frames: int = 24
    train_steps: int = 350
    train_lr: float = 0.003
    adapt_steps: int = 280


PLAN = Plan()


@dataclass(frozen=True)
class Outcome:
    source: Run
    adapted: Run
    report: Report
    wrote_defaults: bool  # False where urma.toml is the user's own


def demo(*, seed: int = 0, device: str | None = None, plan: Plan = PLAN) -> Outcome:
    """Write ./demo/, two runs under ./runs/, and ./urma.toml unless the user has their own."""
    check_number("seed", seed, 0, 2**31)
    pick_device(device)
    _claim_folder()
    log.info(f"1/5 Generating streets: {SOURCE.name} by day, {TARGET.name} at dusk through a faulty camera")
    write_streets(DATA, train=plan.train_frames, test=plan.test_frames, size=plan.size, seed=seed)
    log.info(f"2/5 Training a source model on {SOURCE.name}, with labels")
    source = train(
        model=_write_model(), data=DATA, city=SOURCE.name, size=plan.size,
        steps=plan.train_steps, lr=plan.train_lr, batch=4, seed=seed, device=device,
    )  # fmt: skip
    log.info(f"3/5 Adapting it to {TARGET.name}, without labels")
    adapted = adapt(
        source, data=DATA, city=TARGET.name, size=plan.size, reference="none", steps=plan.adapt_steps,
        seed=seed, device=device,
    )  # fmt: skip
    log.info("4/5 Exporting it")
    export(adapted, fp16=True, allow_worse=True)  # the bench that follows shows what it is worth
    log.info(f"5/5 Scoring on {TARGET.name}'s test frames")
    report = bench(adapted, city=TARGET.name, device=device)
    _draw(adapted, report)
    return Outcome(source, adapted, report, _write_defaults(source))


def _claim_folder() -> None:
    if FOLDER.exists() and not _NOTICE.is_file() and (FOLDER.is_file() or any(FOLDER.iterdir())):
        raise InputError(
            f"{FOLDER.resolve()} is not from urma demo, which would write there. Run it in another folder."
        )
    write_bytes(
        _NOTICE, b"The streets in this folder are generated. Each run of urma demo writes its files again.\n"
    )


def _write_model() -> Path:
    folder = FOLDER / "model"
    write_bytes(folder / "network.py", (resources.files("urma.benchmarks.demo") / "network.py").read_bytes())
    write_bytes(folder / "model.toml", _MODEL_FILE.encode())
    return folder / "model.toml"


def _draw(run: Run, report: Report) -> None:
    models = {
        f"{row.model.capitalize()} model: {row.miou:.1f} mIoU": partial(
            load_model(run, row.model).segment, size=run.size
        )
        for model in ("source", "adapted")
        if (row := report.row(TARGET.name, model))
    }
    pairs = find_city(DATA, TARGET.name).labelled("test").pairs[:2]
    with replacing(PICTURE) as draft:
        comparison(pairs, CLASSES, models, f"{TARGET.name}: generated streets").save(draft, optimize=True)


def _write_defaults(source: Run) -> bool:
    """Write urma.toml, unless there is one that is not, to the letter, what an earlier demo left."""
    ours = re.escape(_DEFAULTS).replace("MODEL", rf"runs/[\w-]*{SOURCE.name}[\w-]*").encode()
    if DEFAULTS.is_symlink() or (DEFAULTS.exists() and not re.fullmatch(ours, DEFAULTS.read_bytes())):
        return False
    write_bytes(DEFAULTS, _DEFAULTS.replace("MODEL", source.folder.as_posix()).encode())
    return True
