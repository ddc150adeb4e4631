"""Embed text in batch, paying for each distinct text once."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from afterword.core.errors import ModelError
from afterword.core.hashing import digest
from afterword.core.progress import counting, log
from afterword.retrieval.encoder import Encoder, HostedEncoder, OnnxEncoder, Vectors
from afterword.settings.models import EncoderSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.cache import Cache
from afterword.tasks.models.export import PREFIXES_FILE, exported
from afterword.tasks.models.workers import IN_PROCESS, Workers

_BLOCK = 1024
_WORTH_A_TASK = 64
_PROBE = "Is this the same encoder?"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LETTER, _LATIN = re.compile(r"[^\W\d_]"), re.compile(r"[A-Za-z\u00c0-\u024f]")
_SAMPLE, _SHARE = 1000, 0.1


class Embedder:
    """The configured encoder behind a cache that is keyed by its weights, so two models never mix."""

    def __init__(self, workspace: Workspace, settings: EncoderSettings, workers: Workers = IN_PROCESS) -> None:
        self._given = settings
        self._workspace = workspace
        self._workers = workers

    @cached_property
    def folder(self) -> Path | None:
        """The exported model; None for a hosted one."""
        return None if self._given.base_url else exported_encoder(self._given.model)

    @cached_property
    def settings(self) -> EncoderSettings:
        """With the model's own prompts as the prefixes that were not set."""
        own = _own_prefixes(self.folder) if self.folder else {}
        return self._given.model_copy(update={k: v for k, v in own.items() if k not in self._given.model_fields_set})

    @cached_property
    def fingerprint(self) -> str:
        weights = (self.folder / "fingerprint").read_text() if self.folder else self.settings.base_url
        return digest(self.settings.model, weights, length=16)

    @cached_property
    def encoder(self) -> Encoder:
        if self.folder is None:
            return HostedEncoder(self.settings)
        return OnnxEncoder(self.folder, threads=0, prompts=self.settings.prefixes)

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
        blocks = [missing[start : start + _BLOCK] for start in range(0, len(missing), _BLOCK)]

        def keep(numbered: tuple[int, Vectors]) -> None:
            block, vectors = blocks[numbered[0]], numbered[1]
            fresh = {keys[text]: row.tobytes() for text, row in zip(block, vectors, strict=True)}
            cache.put(fresh)
            found.update(fresh)
            advance(len(block))

        workers = self._workers if len(missing) >= _WORTH_A_TASK else IN_PROCESS
        encoder = partial(_workers_encoder, self.settings, self._probed) if workers.remote else lambda: self.encoder
        jobs = [partial(_embed, encoder, number, block) for number, block in enumerate(blocks)]
        with counting("embedding", len(missing)) as advance:
            # An endpoint gets one request at a time, wherever it comes from.
            workers.map("embed", jobs, keep, at_once=1 if self.settings.base_url else None)
        joined = bytearray().join(found[keys[text]] for text in texts)
        return np.frombuffer(joined, dtype=np.float32).reshape(len(texts), -1)

    @cached_property
    def _probed(self) -> tuple[float, ...]:
        return tuple(self.encoder.encode([_PROBE])[0].tolist()) if self.folder else ()


def warn_of_language(settings: EncoderSettings, queries: Sequence[str]) -> None:
    """The default encoder embeds texts of other scripts much alike, which misleads the gate as it does retrieval."""
    sample = [query[:200] for query in queries[-_SAMPLE:]]
    foreign = sum(2 * len(_LATIN.findall(query)) < len(_LETTER.findall(query)) for query in sample)
    if settings.model == EncoderSettings().model and foreign > _SHARE * len(sample):
        log.warning(
            "%.0f%% of the queries are not in Latin script, and the default encoder reads only English, so neither "
            'retrieval nor the gate can be trusted on them. Under [encoder], set model = "%s" or the like.',
            100 * foreign / len(sample),
            _MULTILINGUAL,
        )


def exported_encoder(model: str) -> Path:
    """Return a folder that `OnnxEncoder` can open, and whose `fingerprint` file identifies the weights."""
    return exported("sentence-encoder", model, _export)


def _export(name: str, folder: Path) -> None:
    from afterword.tasks.models.encoder_export import export_encoder  # Late, since it imports torch.

    export_encoder(name, folder)


def _own_prefixes(folder: Path) -> dict[str, str]:
    """An exported model's prompts, under the names of their settings."""
    path = folder / PREFIXES_FILE
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _embed(encoder: Callable[[], Encoder], number: int, texts: Sequence[str]) -> Iterator[tuple[int, Vectors]]:
    yield number, encoder().encode(texts)


@lru_cache(maxsize=1)
def _workers_encoder(settings: EncoderSettings, probed: tuple[float, ...]) -> Encoder:
    """Another machine may know other weights by the same name, and their vectors must not enter the cache."""
    if settings.base_url:
        return HostedEncoder(settings)
    encoder = OnnxEncoder(exported_encoder(settings.model), prompts=settings.prefixes)
    [own] = encoder.encode([_PROBE])
    if len(own) != len(probed) or own @ np.array(probed) < 0.9999:
        raise ModelError(
            f"{settings.model} gives other vectors than where the flow runs.",
            "Give every node the same copy of the model, and delete ~/.cache/afterword there.",
        )
    return encoder
