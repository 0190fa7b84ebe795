"""urma.toml against the real commands' options. Only each command's body is replaced."""

import importlib
from pathlib import Path

import click
import pytest

from urma.cli.defaults import read_defaults

ROME = 'model = "m.toml"\ndata = "streets"\ncity = "rome"\n'


@pytest.fixture
def given(urma, monkeypatch):
    """The values that a command receives, by flag, from this urma.toml and this command line."""

    def run(toml, line):
        command, received = importlib.import_module(f"urma.cli.{line.split()[0]}").command, {}
        monkeypatch.setattr(command, "callback", lambda **options: received.update(options))
        Path("urma.toml").write_text(toml, encoding="utf-8")
        result = urma(line)
        assert result.status == 0, result.err
        return {each.opts[0].lstrip("-"): received[each.name] for each in command.params if each.expose_value}

    return run


def test_one_city_serves_every_command_that_has_the_option(given):
    assert given(ROME, "adapt").items() >= {"city": ("rome",), "data": Path("streets")}.items()
    assert given(ROME, "bench").items() >= {"city": ("rome",), "data": Path("streets")}.items()
    assert given(ROME, "export") == given("", "export")
    assert given(ROME, "demo") == given("", "demo")


def test_the_command_line_beats_a_table_which_beats_the_top_level(given):
    toml = ROME + "seed = 1\nsteps = 1\nlr = 1\n[adapt]\nsteps = 2\nlr = 2\n[train]\nseed = 9"
    values = given(toml, "adapt --lr 3")
    assert (values["seed"], values["steps"], values["lr"]) == (1, 2, 3)


def test_typed_cities_replace_the_files(given):
    toml = 'city = ["rome", "rio"]'
    assert given(toml, "bench")["city"] == ("rome", "rio")
    assert given(toml, "bench --city tokyo")["city"] == ("tokyo",)
    assert given(toml, "adapt --model m --data d --city rio")["city"] == ("rio",)


@pytest.mark.parametrize("key", ["label-format", "label_format"])
def test_keys_take_dashes_or_underscores(given, key):
    assert given(f'{key} = "cityscapes-ids"', "bench --city rome")["label-format"] == "cityscapes-ids"


def test_a_flag_goes_by_its_name_on_the_command_line(given):
    assert given("json = true", "bench --city rome")["json"] is True
    assert given("fp16 = true\n[export]\nfp16 = false", "export")["fp16"] is False


@pytest.mark.parametrize(
    ("toml", "on"), [("guard = false", False), ("no_guard = true", False), ("no-guard = false", True)]
)
def test_either_name_of_a_switch_works(cwd, toml, on):
    (cwd / "urma.toml").write_text(toml)
    command = click.Command("go", params=[click.Option(["--guard/--no-guard"], default=True)])
    assert read_defaults({"go": command}, "go", []) == {"guard": on}


@pytest.mark.parametrize(
    ("toml", "line", "expected"),
    [
        (ROME, "adapt --images mine", ((Path("mine"),), None, ())),
        (ROME + '[adapt]\nimages = "mine"', "adapt", ((Path("mine"),), None, ())),
        (ROME + 'images = "mine"', "adapt --city rio", ((), Path("streets"), ("rio",))),
    ],
)
def test_images_and_a_city_drop_each_other(given, toml, line, expected):
    values = given(toml, line)
    assert (values["images"], values["data"], values["city"]) == expected


def test_an_architecture_drops_the_files_model(given):
    assert given(ROME, "train --classes synthia-16 --arch deeplabv2-resnet50")["model"] is None


def test_bench_leaves_the_files_data_for_the_runs_when_it_lacks_the_city(given):
    Path("streets/Rome/Images").mkdir(parents=True)
    assert given(ROME, "bench --city rome")["data"] == Path("streets")
    assert given(ROME, "bench --city ayr")["data"] is None


def test_a_path_may_start_at_home(given):
    assert given('data = "~/streets"\ncity = "rome"', "bench")["data"] == Path.home() / "streets"


def test_the_command_says_what_it_took(urma):
    Path("urma.toml").write_text(ROME + "fp16 = true")
    assert urma("export").err.startswith("Taking --fp16 from urma.toml\n")


@pytest.mark.parametrize(
    ("toml", "line", "message"),
    [
        ('ctiy = "rome"', "export", "unknown key 'ctiy'. Did you mean 'city'?"),
        ("[adapt]\nstpes = 3", "export", "'stpes' under [adapt]. Did you mean 'steps'?"),
        ('[export]\ncity = "rome"', "export", "unknown key 'city' under [export]"),
        ("[adpat]\nsteps = 3", "adapt", "Did you mean 'adapt'?"),
        ("steps = 2.5", "adapt", "2.5 as its 'steps'"),
        ("steps = true", "adapt", "Write a number"),
        ('lr = "fast"', "adapt", "'fast' as its 'lr'"),
        ('fp16 = "false"', "export", "Write true or false"),
        ("size = 512", "export", "in quotes"),
        ("city = [1]", "bench", "in quotes"),
        ('city = ["rome", "rio"]', "train", "Choose it with --city"),
        (ROME + 'images = "mine"', "adapt", "images, and also city and data"),
        ('label-format = "auto"\nlabel_format = "auto"', "bench", "twice"),
        ("city = rome", "bench", "not valid TOML"),
        ('city =\u00a0"rome"', "bench", r"city =\xa0"),
        (r'data = "D:\new\towns"', "bench", "forward slashes"),
        ('data = ""', "bench", "remove the line"),
    ],
)
def test_a_fault_in_the_file_names_the_file(urma, toml, line, message):
    Path("urma.toml").write_text(toml)
    result = urma(line)
    assert result.status == 1
    assert "urma.toml" in result.error
    assert message in result.error
