"""Where a whole `urma adapt` command spends its time, and how much of a step is the host's.

python -m scripts.adapt_speed --model MODEL --images DIR --out FILE.json [--beside NAME COMMAND] [-- OPTION…]
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter
from typing import Any
from unittest.mock import patch

import click

from urma.errors import CheckError, UrmaError
from urma.system import hardware
from urma.system.files import write_json

FORMAT = 1
# Where one of these calls another, the time is the inner one's. Start-up is what none of them takes.
PHASES = {
    "reading": ["data.decoding.Decoder.decode"],
    "features": ["inference.reference.Reference.features"],
    "labelling": ["commands.lifecycle.run_pipeline"],
    "training": ["training.fit._learn"],
    "guard": ["commands.pipeline.gather_evidence", "guard.checks.Guard.check", "commands.pipeline.decide"],
    "saving": [
        "commands.lifecycle._keep_inputs",
        "commands.pipeline.write_weights",
        "state.cache.Cache._write",
        "state.checkpointing.Checkpointer._write",
        "state.active_run.ActiveRun.finish",
    ],
    "export check": ["commands.adapt.start_preflight", "commands.lifecycle._check_preflight"],
}
HOST_SIZE = "64x32"
TRACED, EAGER, REPLAYED = 10, 20, 200  # steps


def adapt_speed(
    model: str,
    images: str,
    options: Sequence[str] = (),
    beside: Sequence[tuple[str, str]] = (),
    host_size: str = HOST_SIZE,
) -> dict[str, Any]:
    """Each command runs once, in turn. In those `beside`, {out} stands for a folder that is not there yet."""
    with tempfile.TemporaryDirectory(dir=".") as folder:  # on the disk that runs go to
        run, notes = Path(folder, "run"), Path(folder, "phases.json")
        words = "adapt", "--model", model, "--images", images, *options, "--out", str(run)
        code = "import sys; from scripts.adapt_speed import phased; phased(*sys.argv[1:])"
        total = _timed([sys.executable, "-c", code, str(notes), *words])
        phases, record = (json.loads(path.read_text()) for path in (notes, run / "run.json"))
        others = {
            name: _timed([word.replace("{out}", f"{folder}/{number}") for word in shlex.split(line)])
            for number, (name, line) in enumerate(beside)
        }
        host = host_share(model, images, record, host_size, Path(folder, "host"))
    return {
        "format": FORMAT,
        "options": list(options),
        **{name: record[name] for name in ("size", "frames", "steps", "method", "preset", "compute")},
        **total,
        "phases": {"start-up": total["seconds"] - sum(phases.values()), **phases},
        "beside": {
            name: each | {"ratio": each["seconds"] / total["seconds"]} for name, each in others.items()
        },
        "host": host,
        **hardware.describe(),
        "versions": hardware.versions(),
    }


def _timed(command: Sequence[str]) -> dict[str, float]:
    before, start = os.times(), perf_counter()
    if status := subprocess.run(command, stdout=2).returncode:
        raise CheckError(f"{shlex.join(command)} ended with status {status}.")
    used = sum(os.times()[2:4]) - sum(before[2:4])
    return {"seconds": perf_counter() - start, "processor_seconds": used}


class Stopwatch:
    """It waits for a GPU at each change of phase, so that queued work counts where it belongs."""

    def __init__(self) -> None:
        self.seconds, self._open, self._since = dict.fromkeys(PHASES, 0.0), list[str](), perf_counter()

    def timing(self, phase: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            self._lap()
            self._open.append(phase)
            try:
                return work(*arguments, **options)
            finally:
                self._lap()
                self._open.pop()

        return timed

    def _lap(self) -> None:
        import torch

        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        since, self._since = self._since, perf_counter()
        if self._open:
            self.seconds[self._open[-1]] += self._since - since


def phased(notes: str, *words: str) -> None:
    """The command as a user runs it. torch is imported as late, once the export check has started."""
    from urma.cli import main, preflight

    stopwatch = Stopwatch()

    @contextmanager
    def instrumented(**options: Any) -> Iterator[object]:
        with preflight.export_check(**options) as check, ExitStack() as stack:
            for phase, names in PHASES.items():
                for name in (f"urma.adapt.{each}" for each in names):
                    stack.enter_context(patch(name, stopwatch.timing(phase, resolve_name(name))))
            yield check

    with patch("urma.cli.adapt.export_check", instrumented):
        status = main(words)
    write_json(Path(notes), stopwatch.seconds)
    sys.exit(status)


def host_share(model: str, images: str, record: dict[str, Any], size: str, out: Path) -> dict[str, Any]:
    """From a run at a tiny size, whose steps are taken with all that lies between them.

    The first are traced. The next are timed, on a CPU less the time inside torch's operators. The last skip
    the step itself, as replaying a graph does, which leaves drawing crops and gathering their frames.
    """
    import torch

    from urma.adapt import adapt
    from urma.adapt.compute.graphs import Trace

    device, spent = torch.device(record["compute"]["device"]), {}
    trace, profile = Trace(device), torch.autograd.profiler.profile(device.type == "cpu")

    def stages() -> Generator[bool, None, None]:
        """For each step, whether it is taken."""
        yield True
        with _tracing(trace):
            yield from [True] * TRACED
        with profile:
            start = perf_counter()
            yield from [True] * EAGER
            spent["eager"] = perf_counter() - start
        start = perf_counter()
        yield from [False] * REPLAYED
        spent["replayed"] = perf_counter() - start
        yield False

    def call(step: Callable[..., object], *inputs: object) -> object:
        if next(taken):
            results.append(step(*inputs))
        return results[-1]

    results = list[object]()
    settings = record["settings"] | {"reference": "none", "judge": "none", "tune_steps": 0}
    settings |= {"rounds": 1, "checks": 1, "crops_per_frame": 1000, "steps": 2 + TRACED + EAGER + REPLAYED}
    with (
        closing(stages()) as taken,
        patch("urma.adapt.state.checkpointing.LEAST_SECONDS", 10**6),
        patch("urma.adapt.training.fit.replayed", lambda step, _: partial(call, step)),
    ):
        adapt(model, images=images, size=size, device=str(device), out=out, **settings)
    events = profile.key_averages() if profile.enabled else []
    arithmetic = sum(each.self_cpu_time_total for each in events if each.key.startswith("aten::")) / 1e6
    return {
        "size": size,
        "operations": len(trace.operations) / TRACED,
        "waits": len(trace.waits) / TRACED,
        "eager_ms": 1000 * (spent["eager"] - arithmetic) / EAGER,
        "replayed_ms": 1000 * spent["replayed"] / REPLAYED,
    }


@contextmanager
def _tracing(trace: Any) -> Iterator[None]:
    """On a CPU, tolist() and numpy() are no operations, so they are counted by name."""
    import torch

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in (torch.Tensor.tolist, torch.Tensor.numpy) and args[0].device == trace.device:
                trace.waits.append(func.__name__)
            return func(*args, **kwargs or {})

    with trace, Reads():
        yield


@click.command()
@click.option("--model", required=True, metavar="MODEL")
@click.option("--images", required=True, metavar="DIR")
@click.option("--beside", nargs=2, multiple=True, metavar="NAME COMMAND",
              help="A command to time too, in which {out} is a new folder. Repeat for several.")  # fmt: skip
@click.option("--host-size", default=HOST_SIZE, show_default=True, metavar="WxH",
              help="The smallest that the network takes.")  # fmt: skip
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
@click.argument("options", nargs=-1)
def main(out: Path, **given: Any) -> None:
    """Time urma adapt by phase. OPTIONS, after --, go to that command."""
    try:
        result = adapt_speed(**given)
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
    write_json(out, result)
    for name, seconds in (result["phases"] | {"whole command": result["seconds"]}).items():
        click.echo(f"{name:16}{seconds:8.1f} s")
    for name, each in result["beside"].items():
        click.echo(f"{name:16}{each['seconds']:8.1f} s{each['ratio']:7.2f}× as long")
    click.echo(
        "A step has {operations:.0f} operations and {waits:g} waits. The host takes {eager_ms:.1f} ms "
        "over it, or {replayed_ms:.2f} ms beside a graph.".format(**result["host"])
    )
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main()
