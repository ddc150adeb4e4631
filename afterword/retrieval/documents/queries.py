"""Other wordings of a query: a follow-up with its history, the parts of a long question, and a model's rewrites."""

import re
from collections.abc import Sequence

from afterword.core.messages import Message, last_user_turn, text_of
from afterword.core.sentences import sentence_spans
from afterword.providers.generation import Generate
from afterword.retrieval.documents.terms import terms

_MOST_WORDINGS = 3
_HISTORY_CHARACTERS = 400
_RELIANCE = 0.7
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
_LIST_MARK = re.compile(r"^\s*(?:\d+[.)]|[-*])\s*")
_REWRITE = (
    f"Write {_MOST_WORDINGS} different search queries that would find the answer to the last question. "
    "Each must make sense by itself. Write one on each line, and nothing else."
)


def history_of(messages: Sequence[Message], text: str) -> tuple[str, float]:
    """The exchange before a turn, and how much its words count: not at all if the turn stands by itself."""
    spoken = [m for m in messages[: last_user_turn(messages) or 0] if m.get("role") in ("user", "assistant")]
    if not spoken or not (_REFERS_BACK.search(text) or len(terms(text)) <= _FEW_TERMS):
        return "", 0.0
    return "\n".join(text_of(message.get("content"))[:_HISTORY_CHARACTERS] for message in spoken[-2:]), _RELIANCE


def parts_of(text: str) -> list[str]:
    """The separate questions in a query, if it has several."""
    pieces = (piece for start, end in sentence_spans(text) for piece in _NEXT_QUESTION.split(text[start:end]))
    parts = [piece.strip() for piece in pieces if len(terms(piece)) > _FEW_TERMS]
    return parts[-_MOST_WORDINGS:] if len(parts) > 1 else []


def rewrites_of(text: str, history: str, generate: Generate) -> list[str]:
    request = "\n\n".join(filter(None, (history and f"Conversation:\n{history}", f"Question: {text}", _REWRITE)))
    lines = (generate([{"role": "user", "content": request}]) or "").splitlines()
    rewrites = dict.fromkeys(_LIST_MARK.sub("", line).strip(' "') for line in lines)
    return [line for line in rewrites if terms(line) and not line.endswith(":")][:_MOST_WORDINGS]
