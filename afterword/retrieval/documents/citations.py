"""Tie each sentence of a response to the passage that supports it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from afterword.core.contexts import Context
from afterword.core.sentences import sentence_spans
from afterword.retrieval.chunks import label
from afterword.retrieval.documents.claims import Claim, Statement, claims_in, is_aside, names_in, share, statement_of
from afterword.retrieval.documents.numbering import without_numbering
from afterword.retrieval.encoder import Embed

_ATTRIBUTION = re.compile(
    r"\b(?:according to|based on|as stated in) (?:the )?(?:provided )?(?:sources?|documents?|text)(?: \d+)?,?",
    re.IGNORECASE,
)
# How many windows, the best by their words, the encoder compares with a sentence.
_EMBEDDED = 3
# A second sentence joins the passage only if it adds this much.
_PER_EXTRA_SENTENCE = 0.1
_MISMATCH = 0.5
_RESTATES = 0.6


@dataclass(frozen=True)
class Passage:
    """`start` and `end` are offsets into the document's text; None if moderation rewrote the chunk."""

    source: int | None
    """Its number in the prompt. None for the answer of an example."""
    context_id: str
    document_id: str | None
    text: str
    start: int | None
    end: int | None
    page: int | None


@dataclass(frozen=True)
class Sentence:
    """`start` and `end` are offsets into the response."""

    text: str
    start: int
    end: int
    supported: bool | None
    """None where it states nothing: a question, a courtesy, a refusal."""
    support: float
    passages: tuple[Passage, ...]
    cited: tuple[int, ...]
    miscited: tuple[int, ...]
    """The numbers that it cites of sources which exist but do not support it."""


@dataclass(frozen=True)
class Citations:
    sentences: list[Sentence]
    invented: list[int]
    """The cited numbers that no source in the prompt has."""

    @property
    def unsupported(self) -> list[Sentence]:
        return [sentence for sentence in self.sentences if sentence.supported is False]

    @property
    def faithfulness(self) -> float:
        """The share of the statements that are supported; 1 if there are none."""
        statements = sum(sentence.supported is not None for sentence in self.sentences)
        return 1 - len(self.unsupported) / max(statements, 1)

    @property
    def supported(self) -> bool:
        return not self.unsupported and not self.invented

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "faithfulness": self.faithfulness, "supported": self.supported}


@dataclass(frozen=True)
class _Window:
    """One sentence of a source, or two in a row."""

    source: int | None
    context: Context
    spans: Sequence[tuple[int, int]]

    @property
    def whole(self) -> str:
        return self.context.response or self.context.text

    @property
    def text(self) -> str:
        return self.whole[self.spans[0][0] : self.spans[-1][1]]

    def terms(self, text: str) -> frozenset[str]:
        heading = self.context.text if self.context.response else label(self.context.details)
        return statement_of(text).terms | statement_of(heading).terms

    def passage(self) -> Passage:
        context, offset = self.context, self.context.details.get("start")
        start, end = (None if offset is None else offset + at for at in (self.spans[0][0], self.spans[-1][1]))
        document_id = context.sources[0] if self.source and context.sources else None
        return Passage(self.source, context.id, document_id, self.text, start, end, context.details.get("page"))


def cite(contexts: Sequence[Context], query: str, response: str, embed: Embed, min_support: float) -> Citations:
    """`contexts` are in the prompt's order, in which documents are numbered. An example supports with its answer."""
    documents = [context for context in contexts if context.kind == "document"]
    sources = [*enumerate(documents, start=1), *((None, context) for context in contexts if context.response)]
    windows = [window for number, context in sources for window in _windows(number, context)]
    claims, numbers = claims_in(response), range(1, len(documents) + 1)
    sentences = []
    for claim in claims:
        cited = tuple(number for number in dict.fromkeys(claim.cited) if number in numbers)
        states = _states_something(claim, last=claim is claims[-1])
        support, found = _Check(claim, query, embed).best(windows, cited, min_support) if states else (0.0, [])
        passages = tuple(window.passage() for window in found)
        miscited = tuple(number for number in cited if states and number not in {each.source for each in found})
        place = response[claim.start : claim.end], claim.start, claim.end
        sentences.append(Sentence(*place, bool(found) if states else None, support, passages, claim.cited, miscited))
    return Citations(sentences, sorted({n for claim in claims for n in claim.cited if n not in numbers}))


def _windows(number: int | None, context: Context) -> Iterator[_Window]:
    spans = sentence_spans(context.response or context.text)
    for size in (1, 2):
        for first in range(len(spans) - size + 1):
            yield _Window(number, context, spans[first : first + size])


def _statement(claim: Claim) -> str:
    return without_numbering(_ATTRIBUTION.sub("", claim.words)).strip()


def _states_something(claim: Claim, *, last: bool) -> bool:
    words = _statement(claim)
    return not is_aside(words, last=last or bool(claim.cited)) and bool(statement_of(words).terms)


class _Check:
    """Support is the mean of a cosine and two shares: of the sentence's terms, and of those it adds to the query."""

    def __init__(self, claim: Claim, query: str, embed: Embed) -> None:
        self._text, self._embed = _statement(claim), embed
        self._stated, asked = statement_of(self._text), statement_of(query).terms
        # A sentence that only confirms what was asked vouches for all of it.
        self._added = self._stated.terms - asked or self._stated.terms
        self._exact = (self._stated.figures | names_in(self._text)) & self._added

    def best(self, windows: Sequence[_Window], cited: Sequence[int], enough: float) -> tuple[float, list[_Window]]:
        """The cited sources are tried first, each alone and then together."""
        ranked = sorted(windows, key=lambda w: _PER_EXTRA_SENTENCE * len(w.spans) - self._by_words([w]))
        own = [window for number in cited if (window := next((w for w in ranked if w.source == number), None))]
        singles = [[window] for window in (*own, *ranked[:_EMBEDDED])]
        groups = [*singles, *([own] if len(own) > 1 else [])]
        if not groups:
            return 0.0, []
        vectors = self._embed([self._text, *(" ".join(window.text for window in group) for group in groups)])
        supports = [self._support(group, float(v @ vectors[0])) for group, v in zip(groups, vectors[1:], strict=True)]
        if confirmed := [(s, window) for s, window in zip(supports, own, strict=False) if s >= enough]:
            return max(support for support, _ in confirmed), [window for _, window in confirmed]
        worth = [
            s - _PER_EXTRA_SENTENCE / 2 * len(g[0].spans) + (s >= enough) for s, g in zip(supports, groups, strict=True)
        ]
        place = worth.index(max(worth))
        return supports[place], groups[place] if supports[place] >= enough else []

    def _by_words(self, group: Sequence[_Window]) -> float:
        present = frozenset[str]().union(*(window.terms(window.text) for window in group))
        return (share(self._stated.terms, present) + share(self._added, present)) / 2

    def _support(self, group: Sequence[_Window], cosine: float) -> float:
        """A name that the source lacks, a figure that the passage lacks, or a denial of it, halves the support."""
        support = (2 * self._by_words(group) + min(max(cosine, 0), 1)) / 3
        in_source = frozenset[str]().union(*(window.terms(window.whole) for window in group))
        in_passage = frozenset[str]().union(*(window.terms(window.text) for window in group))
        lacks = self._exact - in_source or (self._exact & self._stated.figures) - in_passage
        return support * (_MISMATCH if lacks or self._denies(group) else 1)

    def _denies(self, group: Sequence[_Window]) -> bool:
        """A long sentence may negate something else than is stated, so its clauses are looked at."""
        clauses = [statement_of(c) for window in group for c in re.split(r"[,;:.!?] | but ", window.text)]
        closest: Statement = max(clauses, key=lambda clause: len(clause.words & self._stated.words))
        if self._stated.negated:
            return not any(clause.negated for clause in clauses)
        return closest.negated and share(self._stated.words, closest.words) >= _RESTATES
