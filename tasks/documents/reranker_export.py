"""Export a cross-encoder to ONNX, once per machine."""

from pathlib import Path

from afterword.core.errors import ModelError
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE
from afterword.tasks.models.export import exported

_LONGEST_PAIR = 512
_REMEDY = "Set `documents.reranker` in afterword.toml to a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2."
_QUERY, _PASSAGES = "How tall is it?", ["Ten metres.", "A longer passage, so that the other one is padded."]


def exported_reranker(model: str) -> Path:
    return exported("reranker", model, _export)


def _export(name: str, folder: Path) -> None:
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    try:
        model = AutoModelForSequenceClassification.from_pretrained(name).float().eval()
        original = AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot load the reranker {name}: {str(error).splitlines()[0]}", _REMEDY) from error
    if model.config.num_labels != 1:
        raise ModelError(f"{name} does not give one relevance score for a query and a passage.", _REMEDY)
    sample = original([_QUERY] * len(_PASSAGES), _PASSAGES, padding=True, return_tensors="pt")
    names = list(sample)

    class Scored(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            logits: torch.Tensor = self.model(**dict(zip(names, inputs, strict=True))).logits
            return logits

    tokenizer = Tokenizer.from_str(original.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(original.model_max_length, _LONGEST_PAIR))
    tokenizer.save(str(folder / TOKENIZER_FILE))
    scored, inputs = Scored().eval(), tuple(sample.values())
    axes = {each: {0: "batch", 1: "tokens"} for each in names}
    torch.onnx.export(scored, inputs, str(folder / MODEL_FILE), input_names=names, dynamic_axes=axes, dynamo=False)
    if abs(Reranker(folder).logits(_QUERY, _PASSAGES) - scored(*inputs).detach().numpy()[:, 0]).max() > 0.01:
        raise ModelError(f"The ONNX export of {name} gives other scores than the model does.", _REMEDY)
