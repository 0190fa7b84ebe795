"""The paper's ablations on any model and city: the runs, and a folder in which they can be continued."""

from functools import partial
from pathlib import Path
from typing import Any

from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.data.decoding import Decoder
from urma.adapt.data.frames import working_size
from urma.adapt.data.store import TensorStore
from urma.adapt.inference.predictor import pick_compute
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_source
from urma.adapt.models.sources import origin
from urma.adapt.settings import MAX_STEPS, METHODS, check_number
from urma.adapt.state.resume import located, model_hashes
from urma.benchmarks.studies.ablation_figure import draw
from urma.benchmarks.studies.comparisons import DEFAULT, SOURCE, VARIANTS, compare, summarise
from urma.benchmarks.studies.outcome import Study, publish
from urma.benchmarks.studies.trials import Result, Target, read_results, run_once
from urma.data.datasets import City, find_city, find_footage
from urma.data.images import parse_size
from urma.data.pairs import files_of
from urma.errors import UsageError, listing
from urma.runs.locks import holding
from urma.system.files import check_format, read_json, sha256, write_json
from urma.system.progress import log
from urma.system.scratch import scratch_folder

FORMAT = 1
METHOD = "urma"
SEEDS = 3
SETUP, RESULTS = "ablation-setup.json", "ablation-trials.json"
_PLACES = "model", "family", "classes", "data", "city"

Setup = dict[str, Any]


def _key(name: str, seed: int) -> str:
    return f"{name}, seed {seed}"


def run(out: Path, seeds: int | None = None, device: str | None = None, **given: Any) -> Study:
    setup = _set_up(out, given, seeds, device)
    if _missing(out, setup):
        try:
            _fill(out, setup, device)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. The finished runs are kept in {out}. Run the same command again to continue."
            ) from None
    return _publish(out, setup)


def _missing(out: Path, setup: Setup) -> list[tuple[str, int]]:
    """The source comes first, so that labels that cannot be scored stop the study before it trains."""
    plan = [(name, 0) for name in (SOURCE, DEFAULT, *VARIANTS)]
    plan += [(DEFAULT, seed) for seed in range(1, setup["seeds"])]
    done = read_results(out / RESULTS)
    return [(name, seed) for name, seed in plan if _key(name, seed) not in done]


def _set_up(out: Path, given: dict[str, Any], seeds: int | None, device: str | None) -> Setup:
    """Start the folder, or hold the inputs against those that it was started with. They may have moved."""
    path = out / SETUP
    if not path.exists():
        if absent := [f"--{name}" for name in ("model", "data", "city") if name not in given]:
            raise UsageError(f"A new ablation needs {listing(absent)}. {out} holds none to continue.")
        options = given
    else:
        earlier = _read_setup(path)
        earlier["seeds"] = seeds or earlier["seeds"]
        if not given and not _missing(out, earlier):
            return earlier  # the figure needs neither the model nor the data
        options = earlier["places"] | {name: earlier["fixed"][name] for name in ("size", "steps")} | given
    setup: Setup = _examine(options, device) | {"seeds": seeds or SEEDS}
    out.mkdir(parents=True, exist_ok=True)
    with holding(out):
        if path.exists():
            earlier = _read_setup(path)
            _check_same(out, earlier["fixed"], setup["fixed"])
            setup = earlier | {"places": setup["places"], "seeds": seeds or earlier["seeds"]}
        elif (out / RESULTS).exists():
            raise UsageError(f"{out} has {RESULTS} but no {SETUP}. Restore it, or choose another --out.")
        write_json(path, setup)
    return setup


def _read_setup(path: Path) -> Setup:
    setup = read_json(path, "ablation's setup")
    check_format(setup.get("format"), FORMAT, path)
    return setup


def _examine(options: dict[str, Any], device: str | None) -> Setup:
    model, family, classes, data, name = map(options.get, _PLACES)
    if "steps" in options:
        check_number("steps", options["steps"], 1, MAX_STEPS)
    asked = parse_size(options["size"]) if "size" in options else None
    where, city = pick_device(device), find_city(options["data"], str(name))
    pairs = city.labelled("test").pairs
    source = load_source(options["model"], family, classes)
    decoder = Decoder(city.footage())
    size = fit(source, working_size(asked, source.size, decoder.frame_size), exact=asked is not None)
    found = decoder.decode(TensorStore(Compute(where)), size, source.resize, most=1)
    return {
        "format": FORMAT,
        "places": {
            "model": origin(options["model"]),
            "family": family,
            "classes": located(classes),
            "data": located(data),
            "city": city.name,
        },
        "fixed": {
            "city": city.name,
            "size": str(size),
            "steps": options.get("steps") or METHODS[METHOD].default_steps(found.frame_count),
            **model_hashes(source),
            "training frames": found.digest,
            "test split": sha256(*files_of(pairs)),
        },
        "model": Path(model or "").name or source.name,
        "frames": {"train": found.frame_count, "test": len(pairs)},
        # The fastest is found by timing, so it is chosen once. Otherwise it could differ between settings.
        "precision": pick_compute(source, size, where, "auto").precision,
    }


def _check_same(out: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    differences = [
        f"  --{name}: {then[name]} there, {now[name]} now"
        if name in ("city", "size", "steps")
        else f"  {name}: hash {then[name][:10]} there, {now[name][:10]} now"
        for name in now
        if now[name] != then[name]
    ]
    if differences:
        raise UsageError(
            f"The ablation in {out} was started with other inputs:",
            *differences,
            "Give the same ones, or choose another --out.",
        )


def _fill(out: Path, setup: Setup, device: str | None) -> None:
    places, fixed = setup["places"], setup["fixed"]
    city = find_city(places["data"], places["city"])
    shared = {"checks": 1, "precision": setup["precision"], "device": device}
    shared |= {name: places[name] for name in ("family", "classes")}
    with scratch_folder() as scratch:
        target = Target(city.name, _footage(city, scratch / "frames"), city, parse_size(fixed["size"]))
        for name, seed in _missing(out, setup):
            options = shared | VARIANTS.get(name, {})
            about = {"name": name, "target": city.name, "method": METHOD, "seed": seed, "changes": options}
            steps = 0 if name == SOURCE else fixed["steps"]
            trial = partial(_trial, Path(places["model"]), target, seed=seed, steps=steps, **options)
            if result := run_once(out / RESULTS, _key(name, seed), about, trial):
                outcome = "diverged" if "failed" in result else f"{result['miou']:.2f} mIoU"
                log.info(f"{_key(name, seed)}: {outcome}. Runs left: {len(_missing(out, setup))}")
                _publish(out, setup)


def _trial(model: Path, target: Target, **options: Any) -> Result:
    adapted, record = target.adapt(model, method=METHOD, judge="none", **options)
    return target.score(adapted) | {name: record[name] for name in ("steps", "compute", "verdict")}


def _footage(city: City, links: Path) -> Path:
    """One folder with the city's training frames and no others, which a data set's layout may not have."""
    paths, home = city.footage(), city.home("images", "train")
    if home.is_dir() and find_footage(home) == paths:
        return home
    links.mkdir()
    for number, path in enumerate(paths):
        (links / f"{number:08}{path.suffix}").symlink_to(path.resolve())
    return links


def _publish(out: Path, setup: Setup) -> Study:
    with holding(out):
        done = read_results(out / RESULTS)
        results = {name: done.get(_key(name, 0)) for name in (SOURCE, *VARIANTS)}
        seeds = [done.get(_key(DEFAULT, seed)) for seed in range(setup["seeds"])]
        numbers = {
            "finished": not _missing(out, setup),
            "method": METHOD,
            **{name: setup[name] for name in ("model", "frames", "precision")},
            **{name: setup["fixed"][name] for name in ("city", "size", "steps")},
            "hardware": sorted({each["compute"]["name"] for each in done.values() if "compute" in each}),
            **compare(results, seeds),
        }
        return publish("ablation", out, numbers, draw(numbers), summarise(numbers))
