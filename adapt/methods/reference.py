"""A frozen general-purpose model, DINOv2, as a second opinion on every frame."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import Frames, spread
from urma.adapt.data.labelled import Example
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.methods.labelled_probe import fit_to_labels
from urma.adapt.methods.linear_probe import fit_in_rounds
from urma.adapt.models import hub
from urma.adapt.models.checkpoints import read_weights, write_weights
from urma.adapt.models.huggingface import quiet
from urma.adapt.models.model import Model, as_pixels
from urma.adapt.models.model_file import IMAGENET
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache, read_saved
from urma.data.images import Frame, Size, resize_frame
from urma.errors import InputError, first_line, require
from urma.system.files import sha256
from urma.system.prefetch import prefetch
from urma.system.progress import track

FITTING_FRAMES = 96
_PATCHES = 1200, 2700  # in a frame: fewer lose small things, and more cost too much
_WAY_OUT = "Connect, or pass {0} with a folder that holds a copy, or pass {0} none."


class Reference:
    """`name` is a folder, or a repository on the Hugging Face Hub. No code from either is run."""

    def __init__(self, name: str, compute: Compute, option: str = "--reference") -> None:
        require("adapt", f"The reference model ({option} none does without)", "transformers")
        folder = Path(name).expanduser()
        self.source = str(folder.resolve()) if folder.is_dir() else name
        if not folder.is_dir():
            if not hub.is_repository(name) or folder.parent.is_dir():
                raise InputError(f"{option} {name} is no folder. Give a copy of DINOv2, or none.")
            for file in ("config.json", "model.safetensors"):
                folder = hub.fetch(name, file, _WAY_OUT.format(option)).parent
        import transformers

        dinov2: Any = transformers.Dinov2Model
        try:
            with quiet():
                network, loading = dinov2.from_pretrained(
                    folder, use_safetensors=True, local_files_only=True, output_loading_info=True
                )
            if loading["missing_keys"]:
                raise KeyError(min(loading["missing_keys"]))
        except Exception as error:
            raise InputError(
                f"{name} is not a DINOv2 model. {first_line(error)}. "
                "It needs config.json and model.safetensors."
            ) from error
        self.digest = sha256(*sorted(folder.glob("*.safetensors")))
        self.dtype = torch.bfloat16 if compute.precision == "bf16" else torch.float32
        self.network = network.to(compute.device, self.dtype).eval()
        self.patch: int = network.config.patch_size

    @torch.no_grad()
    def features(self, frame: Frame) -> Tensor:
        """H×W×D, a vector for each patch."""
        size = Size.of(frame)
        patches = size.width * size.height / self.patch**2
        zoom = min(2, math.sqrt(min(max(patches, _PATCHES[0]), _PATCHES[1]) / patches))
        columns, rows = (max(1, round(side * zoom / self.patch)) for side in size)
        frame = resize_frame(frame, Size(columns * self.patch, rows * self.patch), "bicubic")
        pixels = torch.tensor((frame / 255 - IMAGENET.mean) / IMAGENET.std).permute(2, 0, 1)
        tokens = self.network(pixels[None].to(self.network.device, self.dtype)).last_hidden_state
        return tokens[0, 1:].view(rows, columns, -1).half().cpu()


def kept_features(
    reference: Reference, frames: Frames, numbers: Sequence[int], cache: Cache
) -> dict[int, Tensor]:
    """The features of a few frames that several parts of a run read. `cache` is the run's."""
    return (cache / f"features-{reference.digest[:8]}").each(
        numbers, lambda left: map(reference.features, _read(frames, left))
    )


@torch.no_grad()
def consult(
    reference: Reference,
    model: Model,
    frames: Frames,
    training: Sequence[int],
    known: Mapping[int, Tensor],
    settings: Labelling,
    compute: Compute,
    cache: Cache,
    taught: Sequence[Example] = (),
) -> None:
    """Teach the reference the model's classes on some frames, and store its scores for all in the cache.

    All are the `training` frames and those whose features are `known`. It learns `taught` labels too.
    """

    def features(number: int, frame: Frame) -> Tensor:
        if (kept := (cache / "looks").path(number)).exists():
            return read_saved(kept)[0]
        return known[number] if number in known else reference.features(frame)

    def look(numbers: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
        for number, frame in zip(numbers, _read(frames, numbers), strict=True):
            patches = features(number, frame)
            with compute.autocast():
                logits = model(compute.put(as_pixels([frame])))
            pooled = F.adaptive_avg_pool2d(logits[0].float(), (patches.shape[0], patches.shape[1]))
            yield patches, pooled.softmax(0).flatten(1).T.cpu()

    def fit() -> list[Tensor]:
        patches, opinions = zip(*looks.values(), strict=True)
        used = _clear_patches(frames, patches[0]).flatten()
        inputs = torch.cat([each.flatten(0, 1)[used] for each in patches])
        probabilities = torch.cat([each[used] for each in opinions])
        if taught:
            examples = spread(taught, FITTING_FRAMES)
            shown = track(examples, "Consulting the reference", len(examples))
            truths = [(reference.features(each.frame), each.labels) for each in shown]
            probe = fit_to_labels(truths, inputs, probabilities)
        else:
            probe = fit_in_rounds(inputs, probabilities, settings)
        return [probe.weight.data, probe.bias.data]

    looks = {} if cache.has("probe") else (cache / "looks").each(spread(training, FITTING_FRAMES), look)
    weight, bias = cache.once("probe", fit)
    numbers = distributed.share(list(dict.fromkeys([*training, *known])))
    left = [number for number in numbers if not _path(cache.folder, number).exists()]
    for number, frame in zip(left, _read(frames, left), strict=True):
        scores = F.linear(features(number, frame).float(), weight, bias).permute(2, 0, 1).half()
        write_weights(_path(cache.folder, number), {"scores": scores, "checksum": _checksum(scores)})
    distributed.wait()
    (cache / "looks").discard()


def _read(frames: Frames, numbers: Sequence[int]) -> Iterator[Frame]:
    return track(prefetch(frames.read, numbers), "Consulting the reference", len(numbers))


def _clear_patches(frames: Frames, patches: Tensor) -> Tensor:
    """Those that the run does not ignore, or else the least ignored."""
    ignored = torch.zeros(1, 1) if frames.ignore is None else torch.tensor(frames.ignore).float()
    share = F.adaptive_avg_pool2d(ignored[None], (patches.shape[0], patches.shape[1]))[0]
    return share == share.min()


def stored_scores(folder: Path, number: int) -> Tensor:
    """C×H×W logits, by patch."""
    return read_scores(_path(folder, number)).float()


def read_scores(path: Path) -> Tensor:
    """The first release stored no checksum."""
    stored = read_weights(path)
    scores = stored.pop("scores", None)
    if scores is None or not all(checksum.equal(_checksum(scores)) for checksum in stored.values()):
        raise InputError(f"{path} is damaged. Pass --resume to make it again.")
    return scores


def _checksum(scores: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(scores.contiguous().view(torch.uint8).numpy().data))


def _path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.safetensors"
