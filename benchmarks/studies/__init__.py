"""The paper's studies. Each writes a figure and its numbers. Importing this loads no torch."""

import importlib
from pathlib import Path

from urma.adapt.settings import check_number, flag
from urma.benchmarks.studies.outcome import Study
from urma.data.images import SizeLike
from urma.errors import InputError, UsageError, listing, require, suggestion
from urma.system.files import StrPath

__all__ = ["Study", "study"]

MAX_SEEDS = 100
# Each study is `run` in the module of its name, and takes these options.
OPTIONS = {
    "toy": ("seeds",),
    "entropy": (),
    "gradients": (),
    "ablation": ("model", "family", "classes", "data", "city", "size", "steps", "seeds", "device"),
}


def study(
    name: str,
    out: StrPath,
    *,
    seeds: int | None = None,
    model: StrPath | None = None,
    family: str | None = None,
    classes: StrPath | None = None,
    data: StrPath | None = None,
    city: str | None = None,
    size: SizeLike | None = None,
    steps: int | None = None,
    device: str | None = None,
) -> Study:
    """Run 'toy', 'entropy', 'gradients' or 'ablation', and write NAME.png and NAME.json into `out`.

    `seeds` is how many the toy problem, or the ablation's default setting, is run with.
    The other options are the ablation's, and mean what they do to `adapt`. An ablation continues the one
    in `out`, and an option left at None is then that one's own.
    """
    given = {key: value for key, value in locals().items() if value is not None}
    options = {key: value for key, value in given.items() if key not in ("name", "out")}
    if name not in OPTIONS:
        raise UsageError(f"Unknown study '{name}'. {suggestion(name, OPTIONS)}")
    if unused := [flag(key) for key in options if key not in OPTIONS[name]]:
        raise UsageError(f"The {name} study has no use for {listing(unused, 9)}. Leave that out.")
    if seeds is not None:
        check_number("seeds", seeds, 1, MAX_SEEDS)
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    require("adapt", "urma study", "torch", "matplotlib", "safetensors", "tomli_w")
    return importlib.import_module(f"{__name__}.{name}").run(Path(out), **options)
