"""Other wordings of a query: a follow-up with its history, the parts of a long question, and a model's rewrites."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from afterword.core.contexts import Context
from afterword.core.errors import ModelError
from afterword.core.messages import Message, last_user_turn, text_of
from afterword.core.sentences import sentence_spans
from afterword.providers.generation import Generate, generator
from afterword.retrieval.documents.terms import terms
from afterword.retrieval.encoder import Embed, Vectors, normalise
from afterword.retrieval.index import WRITER_FILE, ContextIndex
from afterword.retrieval.query import Query
from afterword.settings.models import ModelSettings

_MOST_WORDINGS = 3
_HISTORY_CHARACTERS = 400
_HISTORY_WEIGHT = 0.7
_FEW_TERMS = 1
_REFERS_BACK = re.compile(
    r"^\W*(?:and|but|also|so|then|what about|how about|what if)\b"
    r"|\bit\b(?! (?:take to|cost to|possible|is possible))"
    r"|\b(?:its|they|them|their|he|him|his|she|her|th[eo]se|the same)\b|\b(?:this|that|there|one)\W*$",
    re.IGNORECASE,
)
_NEXT_QUESTION = re.compile(
    r";|,? (?:and|or|also) (?=(?:what|when|where|who|which|why|how|is|are|can|do|does)\b)", re.IGNORECASE
)
_LIST_MARK = re.compile(r"^\s*(?:\d+[.)]|[-*\u2022])\s*")
_REWRITE_PROMPT = (
    f"Write {_MOST_WORDINGS} different search queries that would find the answer to the last question. "
    "Each must make sense by itself. Write one on each line, and nothing else."
)

_CACHED_QUERIES = 4096
_REWRITES_WEIGHT = 0.5

_log = logging.getLogger("afterword")


def history_of(messages: Sequence[Message], text: str) -> tuple[str, float]:
    """The exchange before a turn, and how much its words count: not at all if the turn stands by itself."""
    spoken = [m for m in messages[: last_user_turn(messages) or 0] if m.get("role") in ("user", "assistant")]
    if not spoken or not (_REFERS_BACK.search(text) or len(terms(text)) <= _FEW_TERMS):
        return "", 0.0
    return "\n".join(text_of(message.get("content"))[:_HISTORY_CHARACTERS] for message in spoken[-2:]), _HISTORY_WEIGHT


def parts_of(text: str) -> list[str]:
    """The separate questions in a query, if it has several."""
    pieces = (piece for start, end in sentence_spans(text) for piece in _NEXT_QUESTION.split(text[start:end]))
    parts = [piece.strip() for piece in pieces if len(terms(piece)) > _FEW_TERMS]
    return parts[-_MOST_WORDINGS:] if len(parts) > 1 else []


def rewrites_of(text: str, history: str, generate: Generate) -> list[str]:
    request = "\n\n".join(filter(None, (history and f"Conversation:\n{history}", f"Question: {text}", _REWRITE_PROMPT)))
    return parse_rewrites(generate([{"role": "user", "content": request}]) or "")


def parse_rewrites(reply: str) -> list[str]:
    """The distinct queries that a reply lists, without their marks or a line that introduces them."""
    lines = dict.fromkeys(_LIST_MARK.sub("", line).strip(' "') for line in reply.splitlines())
    return [line for line in lines if terms(line) and not line.endswith(":")][:_MOST_WORDINGS]


@dataclass(frozen=True, eq=False)
class RewritingIndex(ContextIndex):
    """Has the writer rewrite each query, and searches with the rewrites blended in."""

    writer: ModelSettings
    embed_rewrites: Callable[[str], Vectors] | None = None
    """Only a loaded index has it, so that a run keeps to its budget."""

    @classmethod
    def around(cls, index: ContextIndex, writer: ModelSettings) -> Self:
        return cls(**{field.name: getattr(index, field.name) for field in fields(ContextIndex)}, writer=writer)

    @classmethod
    def open(cls, folder: Path, embed: Embed) -> Self:
        writer = ModelSettings.model_validate_json((folder / WRITER_FILE).read_bytes())
        generate = generator(writer)

        @lru_cache(_CACHED_QUERIES)
        def embed_rewrites(text: str) -> Vectors:
            return embed(rewrites_of(text, "", generate) or [text])

        return replace(cls.around(ContextIndex.load(folder), writer), embed_rewrites=embed_rewrites)

    @property
    def needs_network(self) -> list[str]:
        return [f"query rewrites from {self.writer.base_url}"] if self.writer.base_url else []

    def without_calls(self) -> Self:
        return replace(self, embed_rewrites=None)

    def search(self, query: Query, count: int) -> list[Context]:
        try:
            if self.embed_rewrites:
                rewritten = self.embed_rewrites(query.text).mean(axis=0)
                query = replace(query, vector=normalise(query.vector + _REWRITES_WEIGHT * rewritten))
        except ModelError as error:
            _log.warning("Searched without rewriting the query. %s", error)
        return super().search(query, count)

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        super().save(folder, queries)
        (folder / WRITER_FILE).write_text(self.writer.model_dump_json(), encoding="utf-8")
