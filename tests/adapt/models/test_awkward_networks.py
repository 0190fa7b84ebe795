"""Networks as other people publish them: extra outputs, locks, and constructors that take one object."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import tiny
from support.runs import changed
from urma.adapt import adapt
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model, trial_pixels
from urma.adapt.state.resume import model_hashes
from urma.data.images import Size
from urma.errors import InputError

SIZE = Size(64, 48)
PIXELS = trial_pixels(SIZE)
AUXILIARY_FIRST = """
class Two(Tiny):
    def __init__(self):
        super().__init__()
        self.early = nn.Conv2d(8, 3, 1)

    def forward(self, image):
        return [self.early(self.backbone[:3](image)), super().forward(image)]
"""


def test_an_ambiguous_output_is_asked_for_unless_the_head_settles_it(model_file, edit):
    expected, weights = load_model(model_file)(PIXELS), model_file.with_name("tiny.safetensors")
    model_file.with_name("tiny_net.py").write_text(tiny.CODE + AUXILIARY_FIRST)
    early = {"early.weight": torch.ones(3, 8, 1, 1), "early.bias": torch.ones(3)}
    save_file(load_file(weights) | early, weights)
    edit(model_file, ":Tiny", ":Two")
    fit(model := load_model(model_file), SIZE)
    assert model(PIXELS).equal(expected)
    edit(model_file, 'head = "head"', "")
    with pytest.raises(InputError, match=r"cannot tell which are the final.*output = 1"):
        fit(load_model(model_file), SIZE)


def test_a_network_that_holds_a_lock_is_adapted(model_file, edit, run_plus):
    held = "self.head.held = [threading.Lock(), queue.Queue(), F, iter(x for x in ()), self.head.bias * 2]"
    edit(model_file.with_name("tiny_net.py"), "\n    def forward", f"        {held}\n\n    def forward")
    edit(
        model_file.with_name("tiny_net.py"), "from torch import", "import queue, threading\nfrom torch import"
    )
    model = load_model(model_file)
    clone = model.clone()
    assert clone(PIXELS).equal(model(PIXELS))
    assert clone.head.weight.data_ptr() != model.head.weight.data_ptr()
    assert changed(run_plus(guard=False))


@pytest.mark.parametrize("ignored", [0, 1, 2])
def test_the_channel_to_ignore_is_no_class_in_any_stage(model_file, edit, city, tmp_path, ignored):
    expected = load_model(model_file)(PIXELS)[:, [place for place in range(3) if place != ignored]]
    edit(model_file, '"classes.csv"', f'["a", "b"]\nignore_index = {ignored}')
    run = adapt(model_file, **city, method="urma", steps=1, out=tmp_path / "run")
    torch.testing.assert_close(load_model(run, "source")(PIXELS), expected)
    assert load_model(run).classes.names == ("a", "b")


@pytest.mark.parametrize(
    ("line", "message"), [("", "add: ignore_index = 2"), ("ignore_index = 255", "from 0 to 2")]
)
def test_an_extra_channel_gets_the_line_to_write(model_file, edit, line, message):
    edit(model_file, '"classes.csv"', f'["a", "b"]\n{line}')
    with pytest.raises(InputError, match=message):
        fit(load_model(model_file), SIZE)


@pytest.mark.parametrize(
    ("form", "read"),
    [("namespace", 'args.model.n + 0 * args["model"]["n"]'), ("dict", 'args.pop("model")["n"]')],
)
def test_a_constructor_takes_its_arguments_as_one(model_file, edit, form, read):
    expected = load_model(model_file)(PIXELS)
    edit(model_file.with_name("tiny_net.py"), "classes=3):", f"args):\n        classes = {read}")
    edit(model_file, "[input]", f'arguments_as = "{form}"\n[arguments]\nmodel.n = 3\n[input]')
    model = load_model(model_file)
    assert model.clone()(PIXELS).equal(expected)
    assert model.file.arguments == {"model": {"n": 3}}


def test_resuming_notices_another_channel_to_ignore(model_file, edit):
    edit(model_file, '"classes.csv"', '["a", "b"]\nignore_index = 0')
    before = model_hashes(load_model(model_file))
    edit(model_file, "ignore_index = 0", "ignore_index = 2")
    assert model_hashes(load_model(model_file))["model file"] != before["model file"]
