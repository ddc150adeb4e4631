"""Export a cross-encoder to ONNX, once per machine."""

from pathlib import Path

from afterword.core.errors import ModelError
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import MODEL_FILE
from afterword.tasks.models.export import exported, loading, write_graph, write_tokenizer

_LONGEST_PAIR = 512
_REMEDY = "Set `documents.reranker` in afterword.toml to a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2."
_QUERY, _PASSAGES = "How tall is it?", ["Ten metres.", "A longer passage, so that the other one is padded."]


def exported_reranker(model: str) -> Path:
    return exported("reranker", model, _export)


def _export(name: str, folder: Path) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    with loading(f"the reranker {name}", _REMEDY):
        model = AutoModelForSequenceClassification.from_pretrained(name).float().eval()
        original = AutoTokenizer.from_pretrained(name)
    if model.config.num_labels != 1:
        raise ModelError(f"{name} does not give one relevance score for a query and a passage.", _REMEDY)
    sample = original([_QUERY] * len(_PASSAGES), _PASSAGES, padding=True, return_tensors="pt")

    class Scored(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            logits: torch.Tensor = self.model(**dict(zip(sample, inputs, strict=True))).logits
            return logits

    write_tokenizer(original.backend_tokenizer, min(original.model_max_length, _LONGEST_PAIR), folder)
    scored = Scored().eval()
    write_graph(scored, sample, folder / MODEL_FILE)
    expected = scored(*sample.values()).detach().numpy()[:, 0]
    if abs(Reranker(folder).logits(_QUERY, _PASSAGES) - expected).max() > 0.01:
        raise ModelError(f"The ONNX export of {name} gives other scores than the model does.", _REMEDY)
