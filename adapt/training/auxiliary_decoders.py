"""Auxiliary decoders, which must give the main decoder's answer from damaged features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from urma.adapt.models.copying import copied
from urma.adapt.models.model import Model
from urma.adapt.models.outputs import activation_of, class_scores, is_map

_FEW_PIXELS = 64 * 64


class Outputs(NamedTuple):
    logits: Tensor  # at the input's size, or the one asked for
    main: Tensor  # the main decoder's logits, at the decoders' own resolution or less
    noisy: list[Tensor]  # each auxiliary decoder's, likewise


class NoisyModel(nn.Module):
    """A model and K decoders. Hooks fetch the features, so the network's code needs no change.

    With `shared`, the paper's single-decoder variant, the main decoder reads all K noisy copies itself.
    """

    def __init__(self, model: Model, decoders: int, dropout: float, shared: bool = False) -> None:
        super().__init__()
        self.model, self.decoders, self.dropout = model, decoders, dropout
        self.auxiliary = nn.ModuleList([] if shared else [_fresh_copy(model.head) for _ in range(decoders)])

    def forward(self, pixels: Tensor, shape: tuple[int, ...] | None = None) -> Outputs:
        seen: dict[str, Any] = {}

        def remember_inputs(_head: nn.Module, args: Any, kwargs: Any) -> None:
            seen["inputs"] = tree_map_only(
                Tensor, lambda same: same, (args, kwargs)
            )  # a head may pop its list

        def remember_output(_head: nn.Module, _args: Any, output: Any) -> None:
            seen["scores"] = self._scores(output).clone()  # the network may go on to change them in place

        with (
            self.model.head.register_forward_pre_hook(remember_inputs, with_kwargs=True),
            self.model.head.register_forward_hook(remember_output),
        ):
            logits = self.model(pixels, shape)
        scores = [seen["scores"]]
        channels_first = any(is_map(scores[0], width) for width in self.model.widths)
        for decoder in self.auxiliary or [self.model.head] * self.decoders:
            args, kwargs = tree_map_only(Tensor, lambda x: self._damage(x, channels_first), seen["inputs"])
            scores.append(self._scores(decoder(*args, **kwargs)))
        activation = None if self.model.file.activation in (None, "none") else activation_of(scores[0])
        main, *noisy = (
            self.model.logits(
                _thinned(part if channels_first else part.movedim(-1, 1), pixels), activation
            ).float()
            for part in scores
        )
        # Softmax copies channels-last logits into this layout, so do it once for all the losses.
        return Outputs(logits.to(torch.float32, memory_format=torch.contiguous_format), main, noisy)

    def _scores(self, output: object) -> Tensor:
        """Among what a head returns, which is often what the network returns."""
        found = next(filter(None, (class_scores(output, width) for width in self.model.widths)))
        return found.get(self.model.file.output, next(iter(found.values())))

    def _damage(self, features: Tensor, channels_first: bool) -> Tensor:
        """Drop whole channels: of a map, N×C×H×W, of tokens, N×T×C, or of a linear head's map, N×H×W×C."""
        if not features.is_floating_point() or features.ndim not in (3, 4):
            return features
        if not self.dropout:
            return features.clone()  # a decoder may work in place
        if features.ndim == 3:
            return F.dropout1d(features.mT, self.dropout).mT
        if not channels_first and isinstance(self.model.head, nn.Linear):
            return F.dropout2d(features.movedim(-1, 1), self.dropout).movedim(1, -1)
        return F.dropout2d(features, self.dropout)

    def weights(self) -> dict[str, Tensor]:
        """What adapted.safetensors holds. Stripping the decoders is dropping the second part."""
        return self.model.network.state_dict(prefix="network.") | self.auxiliary.state_dict(
            prefix="auxiliary."
        )


def _thinned(scores: Tensor, pixels: Tensor) -> Tensor:
    """Where a head scores nearly every pixel, a ninth of them estimate the loss as well, and far sooner."""
    is_dense = scores.shape[-2:].numel() > max(_FEW_PIXELS, pixels.shape[-2:].numel() / 8)
    return scores[..., 1::3, 1::3] if is_dense else scores


def _fresh_copy(head: nn.Module) -> nn.Module:
    decoder = copied(head).requires_grad_()
    for module in decoder.modules():
        if callable(reset := getattr(module, "reset_parameters", None)):
            reset()
    return decoder
