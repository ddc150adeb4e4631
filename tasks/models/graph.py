"""Trace a sentence-transformers model into the graph and the tokenizer that `OnnxEncoder` runs."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from afterword.retrieval.encoder import MODEL_FILE, POOLING_MASK, TOKENIZER_FILE

_USUAL_LENGTH = 512
# A static model has no limit of its own.
_STATIC_LENGTH = 16_384


class _Pooled(torch.nn.Module):
    """From padded token ids to one vector a text."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, pooling_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        features = {"input_ids": input_ids, "attention_mask": attention_mask}
        unusual = pooling_mask is not None or _is_static(self.model[0])
        for module in self.model if unusual else [self.model]:
            if _is_static(module):
                weights = attention_mask[..., None].float()
                total = (torch.nn.functional.embedding(input_ids, module.embedding.weight) * weights).sum(dim=1)
                features["sentence_embedding"] = total / weights.sum(dim=1).clamp(min=1)
            elif _skips_prompt(module):
                features = module(features | {"attention_mask": pooling_mask})
            else:
                features = module(features)
        vectors = torch.as_tensor(features["sentence_embedding"])
        return vectors[:, : self.model.truncate_dim] if self.model.truncate_dim else vectors


def write_graph(model: Any, folder: Path) -> None:
    if _is_static(model[0]):
        tokenizer = Tokenizer.from_str(model[0].tokenizer.to_str())
        tokenizer.post_processor = None  # It averages no special tokens.
        longest = (tokenizer.truncation or {}).get("max_length", _STATIC_LENGTH)
    else:
        tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
        longest = model.max_seq_length or _USUAL_LENGTH
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    tokenizer.save(str(folder / TOKENIZER_FILE))

    ids = torch.tensor([tokenizer.encode("A sentence of some length, and a padded one.").ids] * 2)
    mask = torch.ones_like(ids)
    mask[1, -2:] = 0
    inputs = {"input_ids": ids, "attention_mask": mask}
    if any(map(_skips_prompt, model)):
        inputs[POOLING_MASK] = mask.clone()
    torch.onnx.export(
        _Pooled(model).eval(),
        tuple(inputs.values()),
        str(folder / MODEL_FILE),
        input_names=list(inputs),
        output_names=["embedding"],
        dynamic_axes={**{name: {0: "batch", 1: "tokens"} for name in inputs}, "embedding": {0: "batch"}},
        dynamo=False,
    )


def _is_static(module: Any) -> bool:
    return isinstance(getattr(module, "embedding", None), torch.nn.EmbeddingBag)


def _skips_prompt(module: Any) -> bool:
    return not getattr(module, "include_prompt", True)
