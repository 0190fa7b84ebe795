"""Class scores from a network that gives a class and a mask for each query, as Mask2Former and EoMT do.

The network keeps its class and its state dict.
"""

from typing import Any

from torch import Tensor, nn

KINDS = {
    "mask2former": "Mask2FormerForUniversalSegmentation",
    "eomt": "EomtForUniversalSegmentation",
}
_LEAST = 1e-4  # which fp16 holds


class QueryHead(nn.Linear):
    """The queries' classifier. It waits for their masks, and is then a head like any other."""

    def __call__(self, queries: Tensor, masks: Tensor | None = None) -> Tensor:
        return queries if masks is None else super().__call__(queries, masks)

    def forward(self, queries: Tensor, masks: Tensor) -> Tensor:  # type: ignore[override]
        classes = super().forward(queries).softmax(-1)[..., :-1]  # the last is for a query that found nothing
        scores = classes.mT @ masks.sigmoid().flatten(2)
        return (scores.unflatten(2, masks.shape[2:]) + _LEAST).log()


def with_class_scores(network: Any) -> nn.Module:
    """The network, changed in place if it is of one of the kinds."""
    if not any(base.__name__ in KINDS.values() for base in type(network).__mro__):
        return network
    network.class_predictor.__class__ = QueryHead
    network.register_forward_hook(_class_scores)
    if hasattr(network, "attn_mask_probs"):
        _settle_branches(network)
        network.register_load_state_dict_post_hook(_settle_branches)
        network.register_forward_pre_hook(_hide_buffer)
        network.register_forward_hook(_show_buffer, always_call=True)
    return network


def _class_scores(network: Any, _inputs: object, output: Any) -> dict[str, Tensor]:
    return {"logits": network.class_predictor(output.class_queries_logits, output.masks_queries_logits)}


def _settle_branches(network: Any, _keys: object = None) -> None:
    """EoMT branches on a buffer's values. As plain numbers they stop neither a CUDA graph nor an export."""
    network.masking = tuple(network.attn_mask_probs.tolist())


def _hide_buffer(network: Any, _inputs: object) -> None:
    vars(network)["attn_mask_probs"] = network.masking


def _show_buffer(network: Any, _inputs: object, _output: object) -> None:
    vars(network).pop("attn_mask_probs", None)
