"""The manual says what the code does."""

import importlib
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import click
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import urma.adapt
import urma.benchmarks
from urma.benchmarks import measure
from urma.cli.main import COMMANDS, group
from urma.runtime import Segmenter

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDERS = "urma", "runtime", "adapt", "export", "benchmarks", "cli", "scripts"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags(name):
    context = click.Context(group.get_command(click.Context(group), name))
    options = context.command.get_params(context)
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def unknown_flags(text):
    """Those that a line of `urma COMMAND` gives and the command lacks."""
    return [
        f"urma {name} {flag}"
        for name, rest in re.findall(rf"\burma ({'|'.join(COMMANDS)})\b([^`#\n]*)", text)
        for flag in re.findall(r"(?<![\w-])--[\w-]+", rest)
        if flag not in flags(name)
    ]


def missing_paths(text):
    named = re.findall(rf"`((?:{'|'.join(FOLDERS)}|tests|docs|\.ci)/[\w./-]*)`", text)
    return [name for name in named if not (ROOT / name).exists()]


def commands(page):
    code = "".join(text for _, text in FENCED.findall(page.read_text("utf-8")))
    return re.findall(r"^(urma [^#\n]*?) *(?:#.*)?$", code, re.MULTILINE)


def broken_links(text, page):
    def is_whole(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text) if not is_whole(link)]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.bottom, self.head = nn.Conv2d(4, 4, 3, stride=2, padding=1), nn.Conv2d(8, 3, 1)

    def forward(self, image):
        fine = self.down(image)
        return self.head(torch.cat([fine, nn.functional.interpolate(self.bottom(fine), scale_factor=2)], 1))


def test_the_reference_is_what_help_prints():
    # In a new process, since click keeps the help flags of whichever context first met a command.
    code = "from scripts.reference import PAGE, page; assert PAGE.read_text('utf-8') == page()"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT)
    assert done.returncode == 0, "Run: python scripts/reference.py"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    assert broken_links(prose(page), page) + missing_paths(prose(page)) == []


def test_a_page_or_heading_that_is_gone_is_noticed():
    text = "[a](docs/api.md#errors), [b](docs/api.md#gone), [c](docs/gone.md), [d](#gone)"
    assert broken_links(text, PAGES[0]) == ["docs/api.md#gone", "docs/gone.md", "#gone"]


def test_a_file_or_folder_that_has_moved_is_noticed():
    text = "`adapt/settings.py`, `adapt/team.py`, `adapt/guard/`, `urma/gone/`, `.ci/gone`, `RUN/export/`"
    assert missing_paths(text) == ["adapt/team.py", "urma/gone/", ".ci/gone"]


def test_the_architecture_page_names_every_folder_and_nothing_that_is_gone():
    page = prose(ROOT / "docs/architecture.md")
    named = set(re.findall(r"`([\w.]+/[\w./]*|\w+\.(?:py|toml|txt))`", page))
    assert [name for name in named if not (ROOT / name).exists()] == []
    packages = [file.parent for top in FOLDERS for file in ROOT.glob(f"{top}/*/__init__.py")]
    inner = {f"{each.relative_to(ROOT).as_posix()}/" for each in packages if not each.is_symlink()}
    assert inner | {f"{top}/" for top in FOLDERS} <= named
    places = re.findall(r"`([A-Z_]+)` in `([\w/]+\.py)`", page)
    assert places
    for name, file in places:
        assert re.search(rf"^{name}\b", (ROOT / file).read_text("utf-8"), re.MULTILINE), name


@each_page
def test_commands_have_the_flags_that_a_page_gives_them(page):
    assert unknown_flags(page.read_text("utf-8")) == []


def test_a_flag_of_another_command_is_noticed():
    assert unknown_flags("`urma export [--fp16 | --city NAME]` or `--json`") == ["urma export --city"]


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(PAGES[0])))
    assert linked == {page.name for page in PAGES[1:]}


def test_the_public_names_are_those_listed():
    rows = re.findall(r"^\| `(urma(?:\.\w+)?)` \| (`[^|]*) \| \[", prose(ROOT / "docs/api.md"), re.MULTILINE)
    listed = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    assert {"urma", "urma.adapt", "urma.export", "urma.runtime", "urma.benchmarks"} <= listed.keys()
    assert listed == {module: set(importlib.import_module(module).__all__) for module in listed}


def test_the_readmes_commands_are_among_the_tutorials_which_ci_runs():
    assert set() < set(commands(PAGES[0])) <= set(commands(ROOT / "docs/tutorial.md"))


def test_the_scripts_that_the_manual_runs_exist():
    modules = re.findall(r"python -m ([\w.]+)", "".join(page.read_text("utf-8") for page in PAGES))
    paths = [ROOT / module.replace(".", "/") for module in modules]
    assert paths
    assert [path for path in paths if not (path.with_suffix(".py").exists() or path.is_dir())] == []


def test_the_readme_takes_a_unet_and_large_images_to_a_benched_export(cwd, monkeypatch):
    (photos := cwd / "photos").mkdir()
    frames = np.random.default_rng(0).integers(0, 256, (2, 70, 100, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(photos / f"{number}.png")
    # Short and offline, with tiles to suit these images. With no guard, the weights are sure to change.
    quick = partial(urma.adapt.adapt, steps=2, reference="none", guard=False)
    monkeypatch.setitem(vars(urma.adapt), "adapt", quick)
    monkeypatch.setattr(urma.benchmarks, "bench", partial(urma.benchmarks.bench, memory=False))
    monkeypatch.setattr(measure, "MAX_CALLS", 2)
    [code] = [text for kind, text in FENCED.findall(PAGES[0].read_text("utf-8")) if kind == "python"]
    torch.manual_seed(0)
    names = {"network": (network := UNet())}
    before = network.head.weight.clone()

    exec(code.replace("512x512", "32x32"), names)

    assert not torch.equal(network.head.weight, before)
    assert {"model.onnx"} <= {Path(row.file).name for row in names["report"].rows}
    with Segmenter(names["run"].folder / "export/model.onnx") as segment:
        assert (str(segment.tiling.tile), segment(frames[0]).shape) == ("32x32", (70, 100))
