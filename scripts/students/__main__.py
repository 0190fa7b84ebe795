"""python -m scripts.students --data DIR --work DIR --out FILE.json COMMAND ..."""

from collections.abc import Callable
from pathlib import Path

import click

from scripts.evidence.sharing import sharing
from scripts.evidence.targets import Target
from scripts.students.plain_export import FORMS, plain_export
from scripts.students.table import fill
from scripts.students.timing import time_students
from scripts.students.trials import ADAPTED, Trials
from urma.adapt import adapt, distil
from urma.benchmarks.studies.trials import read_results
from urma.runs.folder import Run
from urma.system.files import write_bytes

PATH = click.Path(path_type=Path)


@click.group()
@click.option("--data", type=PATH, required=True, help="The folder of cities.")
@click.option("--city", default="karlsruhe", show_default=True, metavar="NAME")
@click.option("--work", type=PATH, required=True, help="For the runs, and as for scripts.evidence.")
@click.option("--out", type=PATH, required=True, metavar="FILE.json")
@click.pass_context
def main(context: click.Context, data: Path, city: str, work: Path, out: Path) -> None:
    """Each command adds what FILE.json lacks. Stop it at any time, and start it again."""
    context.obj = Trials(data, city, work, out)


@main.command("distil")
@click.argument("run", type=PATH)
@click.argument("choices", nargs=-1, required=True, metavar="(SPEEDUP | STUDENT@WxH)...")
@click.option("--steps", type=int)
@click.pass_obj
def distil_run(trials: Trials, run: Path, choices: tuple[str, ...], steps: int | None) -> None:
    """Make a student of an adapted RUN for each choice."""
    for choice in choices:

        def make(out: Path, choice: str = choice) -> Run:
            name, _, size = choice.partition("@")
            student, speedup = (name, None) if size else (None, float(name))
            return distil(
                run, student=student, size=size or None, speedup=speedup, steps=steps,
                data=trials.data, city=trials.city, out=out, resume=True,
            )  # fmt: skip

        _add(trials, ADAPTED, choice, make)


@main.command("onnx")
@click.argument("model", type=PATH)
@click.argument("form", type=click.Choice(FORMS))
@click.option("--steps", type=int)
@click.pass_obj
def adapt_onnx(trials: Trials, model: Path, form: str, steps: int | None) -> None:
    """Adapt a plain ONNX export of MODEL."""
    file = plain_export(model, form, Target(trials.city).working_size, trials.work)

    def make(out: Path) -> Run:
        return adapt(file, data=trials.data, city=trials.city, steps=steps, out=out, resume=True)

    with sharing(trials.work):
        _add(trials, form, "adapt", make)


@main.command("time")
@click.argument("model", type=PATH)
@click.argument("page", type=PATH)
@click.pass_obj
def time_and_show(trials: Trials, model: Path, page: Path) -> None:
    """Time the students beside MODEL, their teachers' network, and write the table into the Markdown PAGE."""
    for timing in time_students(model, trials.data, trials.work, trials.results):
        click.echo(timing)
    write_bytes(page, fill(page.read_text("utf-8"), read_results(trials.results).values()).encode())


def _add(trials: Trials, form: str, name: str, make: Callable[[Path], Run]) -> None:
    if result := trials.add(form, name, make):
        click.echo(result.get("failed") or f"{name}: {result['miou']:.1f} mIoU at {result['size']}")


if __name__ == "__main__":
    main()
