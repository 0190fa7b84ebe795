"""Figures and sentences that the terminal and the page both give."""

from urma.benchmarks.results import Coverage, Gain, Report, Row
from urma.errors import listing
from urma.system.text import command_line


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def change(before: float | None, after: float | None) -> str:
    return "-" if before is None or after is None else f"{after - before:+z.1f}"


def figure(value: float | None, unit: int = 1) -> str:
    """Three digits, or as many as the whole part has."""
    if value is None:
        return "-"
    value /= unit
    return f"{value:.{(value < 10) + (value < 100)}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def role(row: Row) -> str:
    """What a sentence calls the row's model."""
    if row.name == "teacher" or row.model == "student":
        return "student" if row.model == "student" else "teacher"
    return f"{row.model} model" if row.model in ("source", "adapted") else "model"


def pace(report: Report, gain: Gain) -> str:
    """A student against its teacher, in the one way that a bench runs both."""
    teacher, student = (report.row(gain.city, name) for name in (gain.before, gain.after))
    if not (teacher and student and student.model == "student"):
        return ""
    times = teacher.latency_ms.p50 / student.latency_ms.p50
    return f"Before export, the student runs at {times:.1f} times its teacher's speed."


def interval(gain: Gain) -> str:
    if gain.low is None or gain.high is None:
        return "One frame gives no interval."
    digits = 1 if min(abs(gain.low), abs(gain.high)) >= 0.05 or gain.low == gain.high else 3
    ends = f"{gain.low:+z.{digits}f} to {gain.high:+z.{digits}f}"
    return f"The {gain.confidence}% interval is {ends}, which {'in' if not gain.sign else 'ex'}cludes zero."


def machine(report: Report) -> str:
    parts = ", ".join(str(report.hardware[key]) for key in ("processor", "gpu") if report.hardware.get(key))
    return f"Measured with {counted(report.rows[0].threads, 'thread')} on {parts}."


def skips(report: Report) -> list[str]:
    files: dict[tuple[str, str], list[str]] = {}
    for skipped in report.skipped:
        where = f"{skipped.backend} on {skipped.device}" if skipped.device else skipped.backend
        files.setdefault((where, skipped.reason), []).extend([skipped.file] if skipped.file else [])
    lines = []
    for (where, reason), names in files.items():
        which = f" ({', '.join(names)})" if names else ""
        lines.append(f"Skipped {where}{which}: {reason}")
    return lines


def predict_command(report: Report, row: Row) -> str:
    """The command that runs the row's file as it was measured, quoted for a shell."""
    file = report.run / row.file if len(report.runs) < 2 and report.run.is_dir() else row.file
    flags = ["--backend", row.backend, *["--precision", "bf16"] * (row.precision == "bf16")]
    flags += ["--device", row.device] * (row.device != "cuda" and report.hardware["gpu"] is not None)
    return command_line("urma", "predict", file, "INPUT", "--out", "DIR", *flags)


def caveats(rows: list[Row], coverage: Coverage) -> list[str]:
    classes = len(rows[0].iou)
    fewest, most = min(row.classes_in_mean for row in rows), max(row.classes_in_mean for row in rows)
    notes = []
    if fewest < classes:
        covered = str(most) if fewest == most else f"{fewest} to {most}"
        notes.append(
            f"The means cover {covered} of {classes} classes. "
            "A dash marks a class that is in neither the labels nor the predictions."
        )
    usual = {row.name: row.size for row in reversed(rows)}
    others = {row.file: row for row in rows if row.size != usual[row.name]}
    notes += [f"{file} works at {row.size}, not at {usual[row.name]}." for file, row in others.items()]
    batches = {row.file: row.batch for row in rows if row.batch > 1}
    notes += [
        f"{file} runs {batch} frames at once. Only fps is measured with that many."
        for file, batch in batches.items()
    ]
    for name, sides in (coverage.mapping or {}).items():
        if not sides["model"] == sides["labels"] == [name]:
            model, labels = (listing(sides[side], 12) for side in ("model", "labels"))
            notes.append(f"{name} scores the model's {model} against the labels' {labels}.")
    if coverage.masks:
        notes.append(
            f"{coverage.ignored_percent:.1f}% of each frame is ignored, by {listing(coverage.masks)}."
        )
    if coverage.unpaired:
        notes.append(f"Images or labels left out for want of a partner: {len(coverage.unpaired)}.")
    if coverage.learnt:
        notes.append(f"Frames left out because a model may have learnt their labels: {coverage.learnt}.")
    if coverage.stray_pixels:
        notes.append(f"Label pixels ignored because no class has their colour: {coverage.stray_pixels:,}.")
    return notes
