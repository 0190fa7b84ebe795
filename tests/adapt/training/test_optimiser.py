import pytest
import torch

from support.cuda import needs_cuda
from urma.adapt.compute.devices import Compute
from urma.adapt.training.optimiser import Batch, OptimiserWrapper


@pytest.fixture(autouse=True)
def uninitialised_memory_holds_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_fused_sgd_equals_plain_sgd_when_loss_scaling_skips_the_first_step(device, resumed):
    def trained(fused):
        network = torch.nn.Linear(64, 1, bias=False, device=device)
        torch.nn.init.ones_(network.weight)
        optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, fused=fused)
        untouched = optimiser.state_dict()  # as an earlier release saved it before the first step
        wrapper = OptimiserWrapper(network, optimiser, Compute(torch.device(device), "fp16"))
        if resumed:
            wrapper.restore(wrapper.state() | {"optimiser": untouched})
        batch = Batch(torch.zeros(1, 3, 1, 1), torch.zeros(1, 1, 1, dtype=torch.long))
        for slope in (1e35, 1, 1):  # the first gradient overflows once it is scaled
            wrapper.step(batch, lambda *_, slope=slope: {"loss": slope * network.weight.sum()})
        return network.weight.detach().cpu()

    torch.testing.assert_close(trained(fused=False), torch.full((1, 64), 1 - 0.1 - 0.19))
    torch.testing.assert_close(trained(fused=True), trained(fused=False))
