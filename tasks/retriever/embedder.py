"""Embed text in batch, paying for each distinct text once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from afterword.encoder import Encoder, HostedEncoder, OnnxEncoder, Vectors
from afterword.hashing import digest
from afterword.progress import counting
from afterword.settings.models import EncoderSettings
from afterword.tasks.cache import Cache
from afterword.tasks.retriever.export import exported_encoder
from afterword.workspace import Workspace

_BLOCK = 1024


class Embedder:
    """The configured encoder behind a cache that is keyed by its weights, so two models never mix."""

    def __init__(self, workspace: Workspace, settings: EncoderSettings) -> None:
        self.settings = settings
        self._workspace = workspace

    @cached_property
    def folder(self) -> Path | None:
        """The exported model; None for a hosted one."""
        return None if self.settings.base_url else exported_encoder(self.settings.model)

    @cached_property
    def fingerprint(self) -> str:
        weights = (self.folder / "fingerprint").read_text() if self.folder else self.settings.base_url
        return digest(self.settings.model, weights, length=16)

    @cached_property
    def encoder(self) -> Encoder:
        return OnnxEncoder(self.folder, threads=0) if self.folder else HostedEncoder(self.settings)

    def queries(self, texts: Sequence[str]) -> Vectors:
        """Embed queries, and anything else that is compared with its own kind."""
        return self.encode([self.settings.query_prefix + text for text in texts])

    def passages(self, texts: Sequence[str]) -> Vectors:
        return self.encode([self.settings.passage_prefix + text for text in texts])

    def encode(self, texts: Sequence[str]) -> Vectors:
        if not texts:
            return self.encode([""])[:0]
        cache = Cache(self._workspace.cache / f"embeddings-{self.fingerprint}.sqlite")
        keys = {text: digest(text) for text in dict.fromkeys(texts)}
        found = cache.get(keys.values())
        missing = sorted((text for text, key in keys.items() if key not in found), key=len)
        with counting("embedding", len(missing)) as advance:
            for start in range(0, len(missing), _BLOCK):
                block = missing[start : start + _BLOCK]
                fresh = {keys[text]: row.tobytes() for text, row in zip(block, self.encoder.encode(block), strict=True)}
                cache.put(fresh)
                found.update(fresh)
                advance(len(block))
        joined = bytearray().join(found[keys[text]] for text in texts)
        return np.frombuffer(joined, dtype=np.float32).reshape(len(texts), -1)
