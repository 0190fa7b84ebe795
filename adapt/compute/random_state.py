"""A call that neither depends on the caller's random state nor changes it."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def own_random_state() -> Iterator[None]:
    """Python's and NumPy's too, which a user's Dataset or network may draw from."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        if not gpus:  # they have drawn nothing yet, and reading their state would start CUDA
            stack.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        stack.enter_context(torch.random.fork_rng(gpus))
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(0)
        yield
