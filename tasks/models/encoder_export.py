"""Export a sentence-transformers model as the graph and the tokenizer that `OnnxEncoder` runs."""

import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer

from afterword.core.errors import ModelError
from afterword.core.text import one_line
from afterword.retrieval.encoder import MODEL_FILE, POOLING_MASK, OnnxEncoder
from afterword.tasks.models.export import PREFIXES_FILE, loading, write_graph, write_tokenizer

_CHECK_TEXTS = ["Short.", "A longer sentence, so that the other one in this batch is padded."]
_PROMPT_NAMES = {"query_prefix": ("query",), "passage_prefix": ("document", "passage", "corpus")}
_USUAL_LENGTH = 512
# A static model has no limit of its own.
_STATIC_LENGTH = 16_384


def export_encoder(name: str, folder: Path) -> None:
    remedy = "Check `encoder.model` in afterword.toml. The first use downloads it from huggingface.co."
    with loading(f"the encoder {name}", remedy):
        model = SentenceTransformer(name, device="cpu").float().eval()
    remedy = "Choose another `encoder.model`, or serve this one from an endpoint and set `encoder.base_url`."
    try:
        _trace(model, folder)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{name} cannot be exported to ONNX: {one_line(str(error), 200)}", remedy) from error
    prefixes = {
        key: next(filter(None, map(model.prompts.get, (*names, model.default_prompt_name or ""))), "")
        for key, names in _PROMPT_NAMES.items()
    }
    (folder / PREFIXES_FILE).write_text(json.dumps(prefixes))
    encoder = OnnxEncoder(folder, prompts=list(prefixes.values()))
    for prefix, encode in zip(prefixes.values(), (model.encode_query, model.encode_document), strict=True):
        expected = encode(_CHECK_TEXTS, prompt=prefix, normalize_embeddings=True, show_progress_bar=False)
        if (encoder.encode([prefix + text for text in _CHECK_TEXTS]) * expected).sum(axis=1).min() < 0.999:
            raise ModelError(f"The ONNX export of {name} gives other vectors than the model does.", remedy)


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


def _trace(model: Any, folder: Path) -> None:
    if _is_static(model[0]):
        original = model[0].tokenizer.from_str(model[0].tokenizer.to_str())
        original.post_processor = None  # It averages no special tokens.
        longest = (original.truncation or {}).get("max_length", _STATIC_LENGTH)
    else:
        original, longest = model.tokenizer.backend_tokenizer, model.max_seq_length or _USUAL_LENGTH
    tokenizer = write_tokenizer(original, longest, folder)
    ids = torch.tensor([tokenizer.encode("A sentence of some length, and a padded one.").ids] * 2)
    mask = torch.ones_like(ids)
    mask[1, -2:] = 0
    inputs = {"input_ids": ids, "attention_mask": mask}
    if any(map(_skips_prompt, model)):
        inputs[POOLING_MASK] = mask.clone()
    write_graph(_Pooled(model).eval(), inputs, folder / MODEL_FILE, output="embedding")


def _is_static(module: Any) -> bool:
    return isinstance(getattr(module, "embedding", None), torch.nn.EmbeddingBag)


def _skips_prompt(module: Any) -> bool:
    return not getattr(module, "include_prompt", True)
