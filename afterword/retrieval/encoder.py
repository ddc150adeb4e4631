"""Turn text into unit vectors. Batch runs and serving use the same encoders."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from afterword.settings.models import EncoderSettings

Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]

MODEL_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
# In a model's metadata, the most texts that it may be given at once.
BATCH_KEY = "afterword.batch"
_BATCH = 32
# The tokens that a model which leaves its prompt out of the pooling is to pool.
POOLING_MASK = "pooling_mask"
_MAX_CHARACTERS = 16_000


class Encoder(Protocol):
    def encode(self, texts: Sequence[str]) -> Vectors:
        """Return one unit row per text. The caller adds any query or passage prefix."""


def normalise(vectors: NDArray[np.floating]) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    units: Vectors = (vectors / np.maximum(lengths, 1e-12)).astype(np.float32)
    return units


def encodable(text: str) -> str:
    """Cut to more than any encoder reads, and replace the half surrogate pairs that tokenizers refuse."""
    return text[:_MAX_CHARACTERS].encode(errors="replace").decode()


def open_model(folder: Path, *, threads: int) -> tuple[Any, Any]:
    """Return an exported model's ONNX session and its tokenizer."""
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # On a processor, this fused step is slower than the two that it replaces.
    unfused = ["SkipLayerNormFusion"]
    session = onnxruntime.InferenceSession(
        folder / MODEL_FILE, options, ["CPUExecutionProvider"], disabled_optimizers=unfused
    )
    return session, Tokenizer.from_file(str(folder / TOKENIZER_FILE))


class OnnxEncoder:
    """An exported sentence-transformers model, pooling included. `threads=0` uses every core.

    `prompts` are the prefixes that texts may come with, which some models read but do not pool.
    """

    def __init__(self, folder: Path, *, threads: int = 1, prompts: Sequence[str] = ()) -> None:
        self._session, self._tokenizer = open_model(folder, threads=threads)
        self._batch = int(self._session.get_modelmeta().custom_metadata_map.get(BATCH_KEY, _BATCH))
        self._skips_prompts = any(given.name == POOLING_MASK for given in self._session.get_inputs())
        longest_first = sorted(filter(None, prompts), key=len, reverse=True) if self._skips_prompts else ()
        self._prompt_lengths = {prompt: self._length_of(prompt) for prompt in longest_first}

    def encode(self, texts: Sequence[str]) -> Vectors:
        tokens = [self._tokenizer.encode(encodable(text)).ids for text in texts]
        skipped = np.array([next((n for p, n in self._prompt_lengths.items() if t.startswith(p)), 0) for t in texts])
        if len(tokens) == 1:
            return normalise(self._run(tokens, skipped))
        by_length = np.argsort([len(ids) for ids in tokens], kind="stable")
        batches = (by_length[start : start + self._batch] for start in range(0, len(tokens), self._batch))
        blocks = [self._run([tokens[row] for row in rows], skipped[rows]) for rows in batches]
        return normalise(np.concatenate(blocks)[np.argsort(by_length)])

    def _length_of(self, prompt: str) -> int:
        """Without the special token that ends a text."""
        special = self._tokenizer.encode(prompt).special_tokens_mask
        return len(special) - sum(special[-1:])

    def _run(self, tokens: Sequence[Sequence[int]], skipped: NDArray[np.int64]) -> Vectors:
        ids = np.zeros((len(tokens), max(1, len(tokens[-1]))), dtype=np.int64)
        mask = np.zeros_like(ids)
        for row, sequence in enumerate(tokens):
            ids[row, : len(sequence)] = sequence
            mask[row, : len(sequence)] = 1
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._skips_prompts:
            inputs[POOLING_MASK] = mask * (np.arange(mask.shape[1]) >= skipped[:, None])
        vectors: Vectors = self._session.run(None, inputs)[0]
        return vectors


class HostedEncoder:
    """An OpenAI-compatible embeddings endpoint."""

    def __init__(self, settings: EncoderSettings, *, retries: int = 2) -> None:
        from afterword.providers.embeddings import HostedEmbeddings  # Late, since its library is slow to import.

        self._endpoint = HostedEmbeddings(settings, retries=retries)

    def encode(self, texts: Sequence[str]) -> Vectors:
        return normalise(np.array(self._endpoint.embed(map(encodable, texts)), dtype=np.float32))
