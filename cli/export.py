"""urma export"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from urma.cli import options
from urma.cli.terminal import out
from urma.errors import UsageError, listing

if TYPE_CHECKING:
    from urma.export import Exported, ExportedFile
    from urma.export.triton import Version

_EXPLAINED = 3  # classes for each file


class _Batch(click.types.IntParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from urma.export.interface import parse_batch

        return parse_batch(value)


@click.command("export")
@click.argument("run", required=False, type=options.PATH, metavar="[RUN | FILE.onnx]")
@click.option("--fp16", is_flag=True, help="Also write model.fp16.onnx, and build the engine from it.")
@click.option(
    "--int8",
    is_flag=True,
    help="Also write model.int8.onnx for CPUs, and model.int8-trt.onnx with its engine.",
)
@click.option("--size", metavar="WxH", help="The size that frames are seen at.  [default: the run's]")
@options.tile
@click.option("--camera", metavar="WxH", help="Take frames and give labels of this size, resizing inside.")
@click.option(
    "--batch",
    "--batch-size",
    "batch_size",
    type=_Batch(),
    metavar="N|dynamic",
    help="Frames in each call of the network. dynamic takes 1 to 8.  [default: 1]",
)
@click.option("--dynamic", is_flag=True, help="Take any size from --min-size to --max-size.")
@click.option("--min-size", metavar="WxH", help="Implies --dynamic.  [default: half of --size]")
@click.option("--max-size", metavar="WxH", help="Implies --dynamic.  [default: twice --size]")
@click.option("--confidence", is_flag=True, help="Also give the probability of each pixel's label.")
@click.option("--probabilities", is_flag=True, help="Also give every class's probability at each pixel.")
@click.option("--out", type=options.PATH, metavar="DIR", help="The export's folder.  [default: RUN/export]")
@click.option("--triton", type=options.PATH, metavar="DIR", help="Also add to a Triton model repository.")
@click.option("--name", metavar="NAME", help="One Triton model of this name, in place of one for each file.")
@click.option("--allow-worse", is_flag=True, help="Export a run whose verdict is that it got worse.")
def command(run: Path | None, triton: Path | None, name: str | None, **choices: Any) -> None:
    """Write checked ONNX files and a TensorRT engine.

    They go to RUN/export. RUN defaults to the newest run under runs/. Exporting again adds files with the
    same input and outputs. For other ones, pass --out.

    Given FILE.onnx, it builds only that file's engine, for this machine's GPU, and needs no torch.
    """
    from urma.export import engine_from_onnx, export
    from urma.export.triton import add_to_repository, check_name

    if run is None or run.suffix.lower() != ".onnx" or run.is_dir():
        show(export(run, triton=triton, name=name, **choices))
        return
    _refuse_typed(run, choices)
    check_name(name, triton)
    engine = engine_from_onnx(run)
    out.print(f"Wrote {engine} and its record.")
    if triton:
        _show_versions(add_to_repository([run, engine], triton, name))
    out.print(f"Next: {options.typed('bench', engine, '--city', 'CITY', '--data', 'DIR')}")


def _refuse_typed(file: Path, choices: dict[str, Any]) -> None:
    """Defaults from urma.toml are meant for runs, and are passed over."""
    source = click.get_current_context().get_parameter_source
    given = (option for option in command.params if option.name in choices)
    if typed := [one.opts[0] for one in given if source(str(one.name)) is ParameterSource.COMMANDLINE]:
        raise UsageError(
            f"{file} fixes its engine's precision, shapes, outputs and folder, so {listing(typed)} cannot "
            "apply. Export the run that way, and give the file that it writes."
        )


def show(exported: "Exported") -> None:
    from urma.export.interface import describe
    from urma.export.record import EARLIER

    if exported.no_engine:
        some = any(file.name.endswith(".engine") for file in exported.files)
        out.print(f"{'Not every' if some else 'No'} engine was built. {exported.no_engine}")
    if exported.set_aside:
        out.print(f"Moved {listing(exported.set_aside)} to {EARLIER}/, as edited or out of date.")
    if exported.info.model != exported.run.product:
        out.print("The run kept the source model, so these files hold that, and say so.")
    out.print(f"Wrote to {exported.folder} ({describe(exported.info)}, {exported.weights:,} weights):")
    for file in exported.files:
        out.print(f"  {file.name:<22}{file.bytes / 10**6:7.1f} MB  {_verdict(file)}")
        for line in _forgiven(file):
            out.print(f"    {line}")
        for precision, nodes in ("fp32", file.kept_in_fp32), ("fp16", file.kept_in_fp16):
            if nodes:
                out.print(f"    kept in {precision}: {listing(nodes, 3)}")
    out.print("  export.json has the checks, class by class.")
    _show_versions(exported.served)
    if exported.served and not exported.info.dynamic_batch:
        out.print("  Triton batches requests only for an export with --batch dynamic.")
    record, inside = exported.run.record, exported.folder == exported.run.export_folder
    cities = [word for city in exported.run.cities or ["CITY"] for word in ("--city", city)]
    data = () if record.get("data") and inside else ("--data", record.get("data") or "DIR")
    out.print(
        f"Next: {options.typed('bench', exported.run.folder if inside else exported.folder, *cities, *data)}"
    )


def _show_versions(versions: Iterable["Version"]) -> None:
    for version in versions:
        out.print(f"Triton: {version.file} is version {version.number} of {version.model}")
        if not version.first:
            out.print(f"  To serve it, name it under version_policy in {version.model / 'config.pbtxt'}.")


def _verdict(file: "ExportedFile") -> str:
    if file.agreement is None:
        return f"built but unchecked. {file.unchecked}"
    name, iou = file.agreement.worst_class
    worst = f", worst class {name} (IoU {iou:.2f})" if round(iou, 2) < 100 else ""
    verdict = f"{file.agreement.pixels:.3f}% of pixels as torch on {file.agreement.frames} frames{worst}"
    if file.agreement.clear_pixels is not None:
        verdict += f"; {file.agreement.clear_pixels:.3f}% without near ties"
    if file.agreement.other_sizes:
        verdict += f"; checked at {len(file.agreement.other_sizes)} more sizes"
    if file.agreement.other_batches:
        verdict += f"; also in batches of {listing(file.agreement.other_batches)}"
    if file.agreement.camera_pixels is not None:
        verdict += f"; {file.agreement.camera_pixels:.3f}% as with Segmenter's resizes"
    return verdict


def _forgiven(file: "ExportedFile") -> Iterator[str]:
    if file.agreement is None:
        return
    reasons = list(file.agreement.forgiven.items())
    for name, reason in reasons[:_EXPLAINED]:
        yield f"{name} (IoU {file.agreement.iou[name]:.2f}) does not count: {reason}."
    if rest := reasons[_EXPLAINED:]:
        yield f"Nor, for such reasons, {'do' if rest[1:] else 'does'} {listing(name for name, _ in rest)}."
