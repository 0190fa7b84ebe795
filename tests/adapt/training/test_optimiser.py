import pytest
import torch

from support.cuda import needs_cuda
from urma.adapt.compute.devices import Compute
from urma.adapt.settings import Optimisation
from urma.adapt.training.optimiser import Optimiser


@pytest.fixture(autouse=True)
def uninitialised_memory_holds_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


PLAIN = {
    "sgd": lambda groups: torch.optim.SGD(groups, momentum=0.9, weight_decay=0.1),
    "adamw": lambda groups: torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.1),
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_it_steps_as_torchs_own_does_through_an_overflow_and_a_restart(device, name):
    ours, theirs = ([torch.ones(64, device=device, requires_grad=True) for _ in range(3)] for _ in range(2))
    plain = PLAIN[name]([{"params": theirs[:1]}, {"params": theirs[1:]}])
    settings, compute = Optimisation(name, 0.1, weight_decay=0.1), Compute(torch.device(device), "fp16")

    def loss(weights):
        for weight in weights:
            weight.grad = None
        return (weights[0] * weights[1]).square().sum()  # the third gets no gradient

    def step(optimiser, share, slope=1):
        optimiser.scaler.scale(slope * loss(ours)).backward()
        optimiser.step(torch.tensor(share, device=device))

    first, second = (Optimiser([(ours[:1], 1), (ours[1:], 3)], settings, compute) for _ in range(2))
    step(first, 1.0, slope=1e35)  # it overflows once it is scaled, so it is skipped
    step(first, 1.0)
    second.restore(first.state())
    step(second, 0.5)
    for share in 1, 0.5:
        plain.param_groups[0]["lr"], plain.param_groups[1]["lr"] = 0.1 * share, 0.3 * share
        loss(theirs).backward()
        plain.step()
    torch.testing.assert_close(ours, theirs)
    assert [weight.eq(1).all() for weight in ours] == [False, False, True]
    assert second.scaler.get_scale() == 2**15
