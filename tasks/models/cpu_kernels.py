"""Faster layers for a bfloat16 model on a CPU. They compute what the stock ones do."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_ATTENTION = "afterword"
_BLOCK = 64
_UNUSUAL = ("softcap", "position_bias", "s_aux")


def accelerate(model: Any) -> None:
    if model.device.type != "cpu" or model.dtype != torch.bfloat16:
        return
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_ATTENTION, _attention)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.set_attn_implementation(_ATTENTION)
    # The operators for packed weights are private to torch, and some builds lack them.
    with suppress(AttributeError, RuntimeError, TypeError):
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = _packed(layer)  # type: ignore[method-assign]


def _packed(layer: torch.nn.Linear) -> Any:
    """Lay the weights out for oneDNN once, and not for every token that is generated.

    The originals stay, since some models read them directly. They are mapped from their file, so they can be paged out.
    """
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _BLOCK)
    forward = partial(_linear, weight, layer.bias)
    forward(layer.weight.new_zeros(1, layer.in_features))
    return forward


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> Any:
    usual = all(options.get(name) is None for name in _UNUSUAL) and (mask is None or mask.dtype == torch.bool)
    if usual and query.shape[2] == 1:
        return _one_token(query, key, value, mask, options.get("scaling") or query.shape[3] ** -0.5), None
    if not usual or mask is None or query.shape[2] < 2 * _BLOCK:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # In a prefix tree a block of tokens sees only its own branch and the trunk, so most keys can be left out.
    blocks = []
    for queries, visible in zip(query.split(_BLOCK, dim=2), mask.split(_BLOCK, dim=2), strict=True):
        seen = visible.flatten(0, 2).any(dim=0).nonzero()[:, 0]
        keys, values = (side.index_select(2, seen) for side in (key, value))
        blocks.append(sdpa_attention_forward(module, queries, keys, values, visible[..., seen], **options)[0])
    return torch.cat(blocks, dim=1), None


def _one_token(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, scaling: float
) -> torch.Tensor:
    """The fused kernel is several times slower than two products when there is a single query."""
    rows, heads, _, width = query.shape
    scores = (query.reshape(rows, key.shape[1], -1, width) @ key.transpose(2, 3)).float() * scaling
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    return (scores.softmax(dim=-1).to(value.dtype) @ value).reshape(rows, 1, heads, -1)
