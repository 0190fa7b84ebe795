import pytest
import torch
from safetensors.torch import load_file

from support.cuda import needs_cuda
from urma.adapt import adapt, train
from urma.adapt.compute import devices
from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.inference.predictor import pick_compute
from urma.adapt.models.model import load_model
from urma.adapt.training.student import Student
from urma.data.images import Size
from urma.errors import UnavailableError, UsageError
from urma.system import hardware

CPU, SIZE = torch.device("cpu"), Size(64, 48)


@pytest.fixture
def processor(monkeypatch):
    """Pretend that the processor has these features."""
    devices._bf16_pays.cache_clear()
    yield lambda *features: monkeypatch.setattr(hardware, "features", lambda: list(features))
    devices._bf16_pays.cache_clear()


def test_absent_and_unknown_devices_are_refused():
    assert pick_device("CPU") == CPU
    with pytest.raises(UnavailableError, match="--device cpu"):
        pick_device("cuda:99")
    with pytest.raises(UsageError, match="cpu, cuda or cuda:N"):
        pick_device("cuda:first")


def test_an_older_processor_gets_neither_bf16_nor_channels_last(model_file, processor):
    processor("avx2")
    assert pick_compute(load_model(model_file), SIZE, CPU) == Compute(CPU, "fp32", False)


@pytest.mark.parametrize("frozen", [False, True])
def test_avx512_gets_channels_last(model_file, processor, frozen):
    processor("avx2", "avx512f")
    model = load_model(model_file).requires_grad_(not frozen)
    assert pick_compute(model, SIZE, CPU) == Compute(CPU, "fp32", True)


def test_a_network_that_calls_view_keeps_the_plain_layout(model_file, processor, edit):
    processor("avx2", "avx512f")
    edit(model_file.parent / "tiny_net.py", "backbone(image)", "backbone(image.view(-1).view(image.shape))")
    assert pick_compute(load_model(model_file), SIZE, CPU) == Compute(CPU, "fp32", False)


class Dilated(torch.nn.Module):
    """It goes before a network, and holds no Conv2d that is dilated."""

    def __init__(self, channels, groups):
        super().__init__()
        self.groups, self.widen = groups, torch.nn.Conv2d(3, channels, 1)
        self.weight = torch.nn.Parameter(torch.randn(channels, channels // groups, 3, 3) / channels)

    def forward(self, image):
        return torch.nn.functional.conv2d(self.widen(image), self.weight, None, 1, 2, 2, self.groups)[:, :3]


@pytest.mark.parametrize(
    ("channels", "groups", "channels_last"), [(32, 32, False), (25, 1, False), (48, 2, False), (64, 1, True)]
)
def test_a_dilated_layer_gets_true_gradients_in_bf16(model_file, processor, channels, groups, channels_last):
    processor("avx2", "avx512f")
    model, layer = load_model(model_file), Dilated(channels, groups)
    model.network.backbone.insert(0, layer)
    chosen = pick_compute(model, SIZE, CPU, "bf16")
    assert chosen == Compute(CPU, "bf16", channels_last)

    def gradient(compute):
        with compute.autocast():
            outputs = compute.place(layer)(compute.put(maps))
        return torch.autograd.grad(outputs.float().square().sum(), layer.weight)[0]

    maps = torch.randn(4, 3, 32, 40, generator=torch.Generator().manual_seed(0))
    true = gradient(Compute(CPU))
    assert (gradient(chosen) - true).norm() < 0.02 * true.norm()


def test_a_precision_that_the_network_cannot_take_is_refused(model_file, edit):
    edit(
        model_file.parent / "tiny_net.py",
        "        return F",
        "        logits.detach().numpy()\n        return F",
    )
    with pytest.raises(UsageError, match="--precision"):
        pick_compute(load_model(model_file), SIZE, CPU, "bf16")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", name, marks=needs_cuda) for name in ("auto", "fp16", "fp32"))],
)
def test_every_device_and_precision_adapts_as_fp32_on_the_cpu_does(
    model_file, city, tmp_path, device, precision
):
    def change(out, **options):
        run = adapt(model_file, **city, method="urma", steps=8, lr=0.01, out=tmp_path / out, **options)
        adapted, source = load_file(run.adapted_weights), load_file(run.source_weights)
        assert adapted["network.head.weight"].equal(source["head.weight"])
        return run, (adapted["network.backbone.3.weight"] - source["backbone.3.weight"]).flatten()

    _, expected = change("plain", device="cpu", precision="fp32")
    run, found = change("other", device=device, precision=precision)
    assert run.record["compute"]["device"] == device
    assert run.record["compute"]["precision"] in (("bf16", "fp16") if precision == "auto" else (precision,))
    assert found.dtype == torch.float32
    assert torch.cosine_similarity(found, expected, 0) > 0.9


@needs_cuda
def test_training_takes_the_gpu_by_default_and_loads_on_the_cpu(model_file, city, tmp_path):
    run = train(**city, model=model_file, steps=8, out=tmp_path / "run")
    assert run.record["compute"]["device"] == "cuda"
    assert not load_model(run).head.weight.equal(load_model(model_file).head.weight)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_lack_of_memory_is_not_taken_for_a_fault_of_the_precision(model_file, edit, device):
    greedy = "        if logits.element_size() == 2:\n            logits.new_empty(2**50)\n        return F"
    edit(model_file.parent / "tiny_net.py", "        return F", greedy)
    with pytest.raises(RuntimeError, match=r"out of memory|can't allocate memory"):
        pick_compute(
            load_model(model_file), SIZE, torch.device(device), "auto" if device == "cuda" else "bf16"
        )


@pytest.mark.parametrize(("precision", "allowed"), [("fp32", False), ("bf16", True)])
def test_an_fp32_run_has_tf32_off_and_puts_it_back(run_plus, monkeypatch, request, precision, allowed):
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    seen, step = set(), Student.step
    monkeypatch.setattr(Student, "step", lambda *given: seen.add(switches()) or step(*given))
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True  # as a user's network may
    run_plus(method="urma", steps=1, precision=precision, guard=False)
    assert (seen, switches()) == ({(allowed, allowed)}, (True, True))


@needs_cuda
def test_fp32_on_a_gpu_keeps_the_digits_that_tf32_drops():
    generator = torch.Generator().manual_seed(0)
    pixels, weight = (torch.randn(shape, generator=generator) for shape in ((8, 64, 64, 64), (64, 64, 3, 3)))
    exact = torch.conv2d(pixels.double(), weight.double())

    def error():
        return float((torch.conv2d(pixels.cuda(), weight.cuda()).cpu() - exact).norm() / exact.norm())

    with Compute(torch.device("cuda")).strict():
        assert error() < 1e-5
    assert error() > 1e-4 or torch.cuda.get_device_capability() < (8, 0)
