"""Scaled dot-product attention, in the form that the hardware computes fastest."""

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.system import hardware

_MOST_TRAINED = 1024  # tokens. The backward pass of plain products keeps the square of that, for each head


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is N×heads×tokens×D.

    On a CPU without AMX, torch's fused kernel takes bf16 at the speed of fp32. Plain products take under half
    that time, if they go a head at a time and so stay in the cache.
    """
    is_slow = query.is_cpu and query.dtype == torch.bfloat16 and "amx_bf16" not in hardware.features()
    if not is_slow or (query.requires_grad and query.shape[2] > _MOST_TRAINED):
        return F.scaled_dot_product_attention(query, key, value)
    key = key - key.mean(2, keepdim=True).detach()  # softmax ignores that, and smaller scores round less
    heads = zip((query * query.shape[3] ** -0.5).unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], 2).transpose(1, 2)
