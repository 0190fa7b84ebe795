"""What urma inspect found, as text."""

from collections.abc import Mapping
from typing import Any

from rich.cells import cell_len

from urma.cli.terminal import out
from urma.data.spot_checks import LabelFacts
from urma.errors import listing
from urma.inspection import Inspection, SplitFacts, VideoFacts

_MOST_VIDEOS = 10
_MOST_VALUES = 40


def show_data(found: Inspection) -> None:
    sampled = False
    for city in found.cities:
        out.print(f"{city.name} ({city.layout})", style="bold")
        if city.parts:
            out.print(f"  --city also takes {listing(city.parts, 60)}")
        for split in city.splits:
            _show_split(split)
            sampled |= any(facts.decoded < facts.count for facts in (split.frames, split.labels) if facts)
        _show_problems(city.problems)
        out.print()
    if sampled:
        out.print("Only a sample of the files was decoded. --every-file decodes them all.")


def show_model(described: Mapping[str, Any]) -> None:
    width = max(map(len, described))
    for key, value in described.items():
        if key != "problems":
            count = f"{len(value)}: " if key == "classes" else ""
            out.print(f"{key.replace('_', ' '):<{width}}  {count}{_text(value)}")
    _show_problems(described["problems"])


def _show_split(split: SplitFacts) -> None:
    frames = split.frames
    out.print(f"  {split.name}: {split.folder}")
    if frames.count:
        among = f" (of {frames.headers_read:,} looked at)" * (frames.headers_read < frames.count)
        out.print(f"    frames   {frames.count:,}, {frames.decoded:,} decoded")
        out.print(f"    sizes    {_counts(frames.sizes)}{among}")
        out.print(f"    formats  {_counts(frames.formats)}{among}")
    if split.videos:
        taken = sum(video.taken or 0 for video in split.videos)
        out.print(f"    videos   {len(split.videos):,}, which give about {taken:,} frames")
        for video in split.videos[:_MOST_VIDEOS]:
            out.print(f"      {_video(video)}")
    if split.labels:
        _show_labels(split.labels)


def _show_labels(labels: LabelFacts) -> None:
    held = (
        f"{listing(labels.forms)} files that hold {labels.label_format}" if labels.forms else "none readable"
    )
    out.print(f"    labels   {labels.count:,}, {labels.decoded:,} decoded: {held}; {_counts(labels.sizes)}")
    out.print(f"    classes  {labels.classes or 'not known, so these are the values. --classes names them'}")
    shares = list(labels.shares.items())[: None if labels.classes else _MOST_VALUES]
    shares += [] if labels.ignored is None else [("(ignored)", labels.ignored)]
    width = max((cell_len(name) for name, _ in shares), default=0)
    for name, share in shares:
        figure = f"{share:.2f}%" if share >= 0.005 else "<0.01%" if share else "none"
        out.print(f"      {name}{' ' * (width - cell_len(name))}  {figure:>7}")
    if labels.stray_pixels:
        out.print(f"    {labels.stray_pixels:,} pixels of no class's colour are ignored.")


def _show_problems(problems: list[str]) -> None:
    for problem in problems:
        out.print(f"  Problem: {problem}")
    if not problems:
        out.print("  No problems found.")


def _video(video: VideoFacts) -> str:
    length = f"{video.seconds:,.1f} s" if video.seconds else "of unknown length,"
    streams = f", in {video.streams} picture streams" * (video.streams > 1)
    return f"{video.path}: {video.size}, {length} at {video.rate:.4g} frames a second{streams}"


def _counts(counts: Mapping[str, int]) -> str:
    return listing(counts if len(counts) == 1 else (f"{name} ({n:,})" for name, n in counts.items()), 4)


def _text(value: object) -> str:
    match value:
        case dict():
            return "; ".join(f"{key} {_text(inner)}" for key, inner in value.items())
        case list():
            return ", ".join(map(_text, value))
        case int() if not isinstance(value, bool):
            return f"{value:,}"
    return "not stated" if value is None else str(value)
