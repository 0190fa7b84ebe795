"""A frozen DINOv2, whose features give a second opinion on every frame."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from urma.adapt.compute.devices import Compute
from urma.adapt.data.frames import FrameStore
from urma.adapt.models.channels import as_rgb
from urma.adapt.models.dinov2 import find_files, load_dinov2
from urma.adapt.models.model_file import IMAGENET
from urma.adapt.state.cache import Cache
from urma.data.images import Size
from urma.system.files import sha256


class Reference:
    """`name` is a folder, or a repository on the Hugging Face Hub."""

    def __init__(self, name: str, compute: Compute, option: str = "--reference") -> None:
        self.folder = find_files(name, option)
        self.source = str(self.folder.resolve()) if Path(name).expanduser().is_dir() else name
        self.dtype = torch.bfloat16 if compute.precision == "bf16" else torch.float32
        self.network = load_dinov2(self.folder).to(compute.device, self.dtype)
        self.digest = sha256(*sorted(self.folder.glob("*.safetensors")))
        units = torch.tensor([IMAGENET.mean, IMAGENET.std], device=compute.device)
        self.mean, self.std = IMAGENET.scale * units[..., None, None]

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """N×rows×columns×D, a vector for each patch."""
        zoom = self.network.shape.zoom_for(Size(pixels.shape[3], pixels.shape[2]))
        [features] = self.network(
            ((as_rgb(pixels) - self.mean) / self.std).to(self.dtype), zoom, mode="bicubic"
        )
        return features.permute(0, 2, 3, 1).half()


class Features:
    """The reference's features of a run's frames. Those that are read more than once are kept."""

    def __init__(self, reference: Reference, frames: FrameStore, folder: Path) -> None:
        self.reference, self.frames = reference, frames
        self._cache = Cache(folder / f"features-{reference.digest[:8]}")
        self._kept: dict[int, Tensor] = {}

    def keep(self, numbers: Sequence[int]) -> None:
        new = [number for number in dict.fromkeys(numbers) if number not in self._kept]
        found = self._cache.each(self.frames.batches(new), self._computed, "Computing DINOv2 features")
        for batch, features in found:
            self._kept.update(zip(batch, self.frames.compute.send(features), strict=True))

    def __call__(self, numbers: Sequence[int]) -> Tensor:
        new = [number for number in numbers if number not in self._kept]
        found = dict(zip(new, self._computed(new) if new else (), strict=True))
        return torch.stack([found[number] if number in found else self._kept[number] for number in numbers])

    def of(self, pixels: Tensor) -> Tensor:
        return self.reference.features(self.frames.stretched(pixels))

    def _computed(self, numbers: Sequence[int]) -> Tensor:
        return self.of(self.frames.pixels(numbers))
