"""A cross-encoder, which reads the query and a chunk together."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from afterword.retrieval.arrays import Scores
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE, encodable, open_model


class Reranker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._session, self._tokenizer = open_model(folder, threads=1)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def logits(self, query: str, passages: Sequence[str]) -> Scores:
        """One pair at a time: on a CPU that is as fast as a batch, which would be padded."""
        logits = np.empty(len(passages), dtype=np.float32)
        for place, passage in enumerate(passages):
            pair = self._tokenizer.encode(encodable(query), encodable(passage))
            given = {"input_ids": pair.ids, "attention_mask": pair.attention_mask, "token_type_ids": pair.type_ids}
            logits[place] = self._session.run(None, {name: np.array([given[name]]) for name in self._inputs})[0].item()
        return logits

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name in (MODEL_FILE, TOKENIZER_FILE):
            shutil.copyfile(self._folder / name, folder / name)
