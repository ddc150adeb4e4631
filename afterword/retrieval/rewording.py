"""An index that has the writer reword each query, and searches with the wordings blended in."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from afterword.core.contexts import Context
from afterword.core.errors import ModelError
from afterword.providers.generation import generator
from afterword.retrieval.documents.queries import rewrites_of
from afterword.retrieval.encoder import Embed, Vectors, normalise
from afterword.retrieval.index import ContextIndex
from afterword.retrieval.query import Query
from afterword.settings.models import ModelSettings

WRITER_FILE = "writer.json"

_CACHED_QUERIES = 4096
_WEIGHT = 0.5

_log = logging.getLogger("afterword")


@dataclass(frozen=True, eq=False)
class RewordingIndex(ContextIndex):
    writer: ModelSettings
    reword: Callable[[str], Vectors] | None = None
    """Embeds a query's other wordings. Only a loaded index has it, so that a run keeps to its budget."""

    @classmethod
    def around(cls, index: ContextIndex, writer: ModelSettings, embed: Embed | None = None) -> Self:
        generate = generator(writer)

        @lru_cache(_CACHED_QUERIES)
        def reword(text: str) -> Vectors:
            assert embed
            return embed(rewrites_of(text, "", generate) or [text])

        parts = {field.name: getattr(index, field.name) for field in fields(ContextIndex)}
        return cls(**parts, writer=writer, reword=reword if embed else None)

    @classmethod
    def open(cls, folder: Path, embed: Embed) -> Self:
        writer = ModelSettings.model_validate_json((folder / WRITER_FILE).read_bytes())
        return cls.around(ContextIndex.load(folder), writer, embed)

    @property
    def needs_network(self) -> list[str]:
        return [f"query rewrites from {self.writer.base_url}"] if self.writer.base_url else []

    def search(self, query: Query, count: int) -> list[Context]:
        try:
            if self.reword:
                query = replace(query, vector=normalise(query.vector + _WEIGHT * self.reword(query.text).mean(axis=0)))
        except ModelError as error:
            _log.warning("Searched without rewriting the query. %s", error)
        return super().search(query, count)

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        super().save(folder, queries)
        (folder / WRITER_FILE).write_text(self.writer.model_dump_json(), encoding="utf-8")
