import pytest
import torch
from torch.nn import functional as F

from urma.adapt.compute.attention import attend
from urma.system import hardware


@pytest.fixture(autouse=True)
def without_amx(monkeypatch):
    monkeypatch.setattr(hardware, "features", lambda: ["avx512_bf16"])


def inputs(tokens, offset=0.0):
    query, key, value = torch.randn(3, 2, 4, tokens, 16, generator=torch.Generator().manual_seed(0))
    return [each.bfloat16().requires_grad_() for each in (query, key + offset, value)]


@pytest.mark.parametrize("offset", [0.0, 30.0], ids=["plain", "keys with much in common"])
def test_bf16_attention_and_its_gradients_are_those_of_fp32(offset):
    found = []
    for function, dtype in (attend, torch.bfloat16), (F.scaled_dot_product_attention, torch.float32):
        parts = inputs(50, offset)
        attended = function(*(each.to(dtype) for each in parts)).float()
        attended.square().sum().backward()
        found.append([attended, *(each.grad.float() for each in parts)])
    for rounded, exact in zip(*found, strict=True):
        assert (rounded - exact).norm() < 0.02 * exact.norm()


def test_training_on_many_tokens_keeps_no_square_of_them():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.numel()), lambda _: None):
        attend(*inputs(1100))
    assert 0 < max(saved) < 1100**2
