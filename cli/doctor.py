"""urma doctor"""

import json
from collections import Counter
from typing import TYPE_CHECKING

import click

from urma.cli.terminal import out
from urma.errors import CheckError, install_hint, listing
from urma.system.progress import lines

if TYPE_CHECKING:
    from urma.runtime.diagnosis import Diagnosis


@click.command("doctor", short_help="List the back ends, versions and processor features.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON, and nothing else.")
@click.option(
    "--self-test",
    is_flag=True,
    help="Run a small model on every back end and device, and write urma-self-test.json for a bug report.",
)
def command(as_json: bool, self_test: bool) -> None:
    """Say what works on this machine, why the rest does not, and how to install it."""
    from urma.runtime.diagnosis import doctor

    found = doctor()
    if not as_json:
        _show(found)
    if self_test:
        _self_test(found, as_json)
    elif as_json:
        click.echo(json.dumps(found.to_dict(), indent=2))


def _self_test(found: "Diagnosis", as_json: bool) -> None:
    from urma.benchmarks.self_test.reference import FAILED, PASSED, SKIPPED
    from urma.benchmarks.self_test.report import REPORT, self_test

    done = self_test(found)
    counts = Counter(check.outcome for check in done.checks)
    if as_json:
        click.echo(json.dumps(done.content, indent=2))
    else:
        out.print()
        out.print("Self-test", style="bold")
        unsupported = {one.module for one in found.backends if not one.supported}
        for one in done.checks:
            brief = one.outcome == SKIPPED and one.backend not in unsupported
            detail = one.detail.partition(". ")[0] if brief else one.detail
            out.print(f"  {one.backend:<14}{one.device:<8}{one.name:<15}{one.outcome:<9}{detail}")
        out.print(f"{listing(f'{count} {outcome}' for outcome, count in counts.items())}. Wrote {REPORT}")
    if counts[FAILED]:
        raise CheckError(
            f"{counts[FAILED]} of the self-test's checks failed. Attach {REPORT} to a bug report."
        )
    if not counts[PASSED]:
        raise CheckError(f"No back end works, so nothing was tested. {install_hint('cpu')}")


def _show(found: "Diagnosis") -> None:
    from rich.padding import Padding

    machine = found.hardware
    out.print("Machine", style="bold")
    out.print(f"  processor  {machine['processor']}, on {machine['system']}")
    out.print(f"  cores      {machine['cores']}")
    out.print(f"  features   {' '.join(machine['features']) or 'none known'}")
    out.print(f"  GPU        {machine['gpu'] or 'none found'}")
    if machine["driver"]:
        out.print(f"  driver     {machine['driver']}")
    out.print()
    out.print("Back ends", style="bold")
    for one in found.backends:
        state = "unsupported" if not one.supported else "unusable" if one.problem else "ready"
        out.print(f"  {one.module:<14}{one.device:<6}{one.version or '-':<12}{state}")
        if one.problem:
            cause, _, _ = one.problem.partition(" Install urma[")
            out.print(Padding(cause, (0, 0, 0, 6), expand=False), soft_wrap=False)
            if cause != one.problem:  # on a line of its own, to be copied
                out.print(f"      In urma's folder: {one.install}")
    out.print()
    out.print("Other parts", style="bold")
    for ability in found.abilities:
        out.print(f"  {ability.name:<32}{'unusable' if ability.missing else 'installed'}")
        if ability.missing:
            out.print(f"      It needs {listing(ability.missing, 9)}.")
            out.print(f"      In urma's folder: {ability.install}")
    out.print(f"  {'C resizer':<32}{'built' if found.c_resizer else 'not built'}")
    out.print()
    out.print("Versions", style="bold")
    for package, version in found.versions.items():
        cuda = f", for CUDA {found.cuda[package]}" if package in found.cuda else ""
        out.print(f"  {package:<20}{version}{cuda}")
    if found.notes:
        out.print(lines("", *found.notes), soft_wrap=False)
