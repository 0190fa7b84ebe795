"""Frames with labels, taken through the sampler and the augmentation as a training step takes them."""

import numpy as np
import torch

from urma.adapt.compute.devices import Compute
from urma.adapt.data.augmentation import augment
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.sampler import Sampler
from urma.adapt.settings import Cropping
from urma.adapt.teachers.true_labels import true_samples
from urma.data.classes import IGNORE

CPU = Compute(torch.device("cpu"))


def painted(*labels):
    """Samples whose every channel is 20 times the label."""
    frames = FrameStore.of((np.stack([each * 20] * 3, -1) for each in labels), CPU)
    return true_samples(frames, labels)


def cropped(samples, size, step=0, stride=1, **settings):
    """One step's pixels and targets."""
    sampler = Sampler(samples, size, Cropping(**{"batch": 20} | settings), 0)
    [crops] = sampler.batches(range(step, step + 1), CPU)
    return augment(crops, size, samples[0].frames.ignore, stride)


def labels_of(targets):
    return targets.classes[:, 0].masked_fill(targets.weights.sum(1) == 0, IGNORE)
