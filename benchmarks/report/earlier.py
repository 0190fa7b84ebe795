"""A report replaces only an earlier one of the same models on the same frames."""

from pathlib import Path

from urma.benchmarks.results import Coverage, Report
from urma.errors import InputError
from urma.system.files import read_json, set_aside


def make_way(report: Report, coverage: Coverage) -> None:
    """Two runs' files may both be model.onnx, and two folders of frames may both be called 'front'."""
    path = report.path(coverage.city)
    try:
        earlier = read_json(path, "report")
        runs = {Path(one).resolve() for one in earlier.get("runs") or [earlier["run"]]}
        folders = [Path(city["folder"]) for city in earlier["cities"]]
    except (InputError, KeyError, TypeError):
        return set_aside("is not a report of urma's", path, report.page(coverage.city))
    is_own = report.folder.parent == report.run  # a run's own folder moves with it
    other_models = not is_own and runs != {one.resolve() for one in report.runs}
    if other_models or folders != [Path(coverage.folder)]:
        set_aside(f"is of other {'models' if other_models else 'frames'}", path, report.page(coverage.city))
    return None
