"""The overlay in memory: the notes that one version has not learned yet, and how they rank among its contexts.

Fresh contexts take their places among the artifact's, and contexts that recently failed are lowered.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from afterword.core.contexts import KINDS, ON_REQUEST, QUESTION, STATE, Context, Kind, Scope, question_key
from afterword.core.formats import format_fault
from afterword.core.tool_calls import written
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.chunks import labelled
from afterword.retrieval.encoder import Encoder, Vectors, encodable, normalise
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.serving.overlay.journal import CALLS, Note

# A correction outranks an example that is this much more similar to the query.
_CORRECTION_LEAD = 0.1
_PENALTY = 0.15
_MOST_PENALTY = 0.6
_MOST_MATCHES = 200
# A query is less similar to the passage that answers it than to a paraphrase.
_DOCUMENT_FLOOR_SHARE = 0.4

_WIDTH = 1024


@dataclass(frozen=True)
class Match:
    note: Note
    part: int
    similarity: float
    vector: Vectors


class Overlay:
    """One thread at a time adds; any number search meanwhile, because rows are only ever appended."""

    def __init__(self, vectors_of: Callable[[Note], Vectors], learned_until: float) -> None:
        self.withdrawn: frozenset[str] = frozenset()
        self.stored = 0
        """How many texts the journal holds, learned and replaced ones included."""
        self.has_states = False
        self._vectors_of = vectors_of
        self._by_state: list[bool] = []
        self._learned_until = learned_until
        self._latest: dict[str, Note] = {}
        self._documents: dict[tuple[str | None, str], Note] = {}
        self._rows: list[tuple[Note, int]] = []
        self._matrix = np.empty((0, 0), dtype=np.float32)

    def __len__(self) -> int:
        return sum(len(note.texts) for note in list(self._latest.values()))

    def add(self, notes: Iterable[Note]) -> None:
        withdrawn = set(self.withdrawn)
        for note in notes:
            self.stored += len(note.texts)
            if note.role == "withdrawal":
                withdrawn.add(note.source)
            elif note.role == "restoration":
                withdrawn.discard(note.source)
            elif note.at >= self._learned_until:
                self._append(note, self._vectors_of(note))
        self.withdrawn = frozenset(withdrawn)

    def replaces_document(self, tenant: str | None, document_id: str) -> bool:
        return (tenant, document_id) in self._documents

    def has_private_documents(self, asker: Scope) -> bool:
        return any(note.scope.user_id and note.scope.admits(asker) for note in list(self._documents.values()))

    def matches(self, query: Query, state: Vectors, floor: float) -> Iterator[Match]:
        """Yield what the asker may see and is at least `floor` similar, nearest first."""
        count = len(self._rows)
        if not count:
            return
        matrix = self._matrix[:count]
        similarities = np.einsum("ij,j->i", matrix, query.vector)  # Unlike `@`, this starts no BLAS threads.
        if self.has_states:
            similarities = np.where(self._by_state[:count], np.einsum("ij,j->i", matrix, state), similarities)
        near = np.flatnonzero(similarities >= floor)
        for row in near[np.argsort(-similarities[near], kind="stable")].tolist():
            note, part = self._rows[row]
            if note.scope.admits(query.scope) and self._latest.get(note.key) == note:
                yield Match(note, part, float(similarities[row]), matrix[row])

    def _append(self, note: Note, vectors: Vectors) -> None:
        start, end = len(self._rows), len(self._rows) + len(vectors)
        if end > len(self._matrix):
            grown = np.empty((2 * end, vectors.shape[1]), dtype=np.float32)
            grown[:start] = self._matrix[:start].reshape(start, vectors.shape[1])
            self._matrix = grown
        self._matrix[start:end] = vectors
        self._by_state += [STATE in note.details] * len(vectors)
        self.has_states |= STATE in note.details
        self._rows.extend([(note, part) for part in range(len(vectors))])
        self._latest[note.key] = note
        if note.role == "document":
            self._documents[note.scope.tenant, note.source] = note


def blended(retriever: Retriever, overlay: Overlay, query: Query, state: Vectors, floor: float) -> list[Context]:
    """Return the candidates of every kind. Feedback applies to queries at least `floor` similar to its own."""
    matches = _relevant(overlay, query, state, floor)
    candidates = []
    for kind in KINDS:
        if places := getattr(retriever.layout, f"{kind}s"):
            fresh = [m for m in matches if _kind(m) == kind and query.admits(_id(m), m.note.details)]
            fresh = _agreeing([match for match in fresh if _fits(match.note, query)]) if kind == "example" else fresh
            lowering = any(match.note.lowered for match in matches)
            stored = _current(retriever, query, kind, _outdated(overlay, fresh), more=2 * places if lowering else 0)
            fresh = _limited(fresh, places, stored)
            found = [*stored, *(_placed(match, stored, query, retriever) for match in fresh)]
            candidates += _lowered(found, matches, floor) if lowering else found
    return candidates


def _relevant(overlay: Overlay, query: Query, state: Vectors, floor: float) -> list[Match]:
    matches = (m for m in overlay.matches(query, state, floor * _DOCUMENT_FLOOR_SHARE) if _passes_filter(m.note, query))
    near = (m for m in matches if m.similarity >= floor or m.note.role == "document")
    return list(islice((m for m in near if not query.excluded or m.note.lesson not in query.excluded), _MOST_MATCHES))


def _passes_filter(note: Note, query: Query) -> bool:
    if note.role != "document" or not query.where:
        return True
    from afterword.retrieval.documents.filters import meets

    return meets(query.where, {"id": note.source, **note.details, **note.details.get("metadata", {})})


def _fits(example: Note, query: Query) -> bool:
    if query.response_format:
        return CALLS in example.details or not format_fault(example.response or "", query.response_format)
    return ON_REQUEST not in example.details


def _kind(match: Match) -> Kind | None:
    return "document" if match.note.role == "document" else "example" if match.note.response else None


def _id(match: Match) -> str:
    return f"fresh-{match.note.key}-{match.part}"


def _question(text: str, details: Mapping[str, Any]) -> str:
    return str(details.get(QUESTION) or question_key(text))


def _asked(match: Match) -> str:
    return _question(match.note.texts[0], match.note.details)


def _agreeing(examples: Sequence[Match]) -> list[Match]:
    """Keep one answer to each query: a correction before a praised response, then by trust, then the newest."""
    ranked = sorted(examples, key=lambda m: (m.note.role == "correction", m.note.trusted, m.note.at))
    winners = {_asked(match): match for match in ranked}
    return sorted(winners.values(), key=lambda match: -match.similarity)


def _limited(fresh: Sequence[Match], places: int, stored: Sequence[Context]) -> list[Match]:
    """Praise has not been measured yet, so it may take only half the places from contexts that have."""
    known = {(_question(context.text, context.details), context.action) for context in stored}
    praised = [m for m in fresh if m.note.role == "strong response"]
    praised = [m for m in praised if (_asked(m), m.note.response) not in known]
    others = [match for match in fresh if match.note.role != "strong response"]
    return others[: 2 * places] + praised[: max(places // 2, places - len(stored), 1)]


def _outdated(overlay: Overlay, fresh: Sequence[Match]) -> Callable[[Context], bool]:
    corrected = {_asked(match) for match in fresh if match.note.role == "correction"}

    def outdated(context: Context) -> bool:
        if context.kind == "document":
            return any(overlay.replaces_document(context.scope.tenant, source) for source in context.sources)
        return bool(corrected) and _question(context.text, context.details) in corrected

    return outdated


def _current(
    retriever: Retriever, query: Query, kind: Kind, outdated: Callable[[Context], bool], more: int
) -> list[Context]:
    """Search again, deeper each time, until nothing that the overlay replaces is among the results."""
    wanted = 0
    while True:
        found = retriever.candidates(query, kind, more=more)
        wanted = wanted or len(found)
        kept = [context for context in found if not outdated(context)]
        if len(kept) >= wanted or len(found) < getattr(retriever.layout, f"{kind}s") + more:
            return kept[:wanted]
        more = 4 * more + 8


def _placed(match: Match, stored: Sequence[Context], query: Query, retriever: Retriever) -> Context:
    """Indexes score on scales of their own, so a fresh context goes just above less similar stored ones."""
    note, kind = match.note, _kind(match) or "example"
    adapter = getattr(retriever.indexes.get(kind), "adapter", None)
    why = {"similarity": float(adapter(match.vector) @ adapter(query.key)) if adapter else match.similarity}
    if note.role == "correction":
        why["correction"] = _CORRECTION_LEAD
    own = sum(why.values())
    leads = [(own - context.why.get("similarity", context.score), context.score) for context in stored]
    above = [score + lead for lead, score in leads if lead >= 0]
    score = max(above) if above else min((score + lead for lead, score in leads), default=own)
    details = {**note.details, "fresh": note.role}
    if starts := details.pop("starts", None):
        details |= {"start": starts[match.part], "end": starts[match.part] + len(note.texts[match.part])}
    calls = tuple(details.pop(CALLS, ()))
    text, response = (
        note.texts[match.part],
        note.response and note.response.removesuffix(written("", calls)).strip("\n"),
    )
    return Context(
        _id(match),
        kind,
        text,
        response if calls else note.response,
        (note.source,),
        score,
        note.scope,
        details,
        why,
        calls,
    )


def _lowered(contexts: Sequence[Context], matches: Sequence[Match], floor: float) -> list[Context]:
    """The nearer the failed query, the larger the penalty. An example that gave the corrected answer is spared."""
    scale = max([1.0, *(abs(context.score) for context in contexts)])
    result = []
    for context in contexts:
        by_interaction: dict[str, float] = {}
        for match in matches:
            note = match.note
            if context.id in note.lowered and (note.response is None or note.response != context.action):
                nearness = (match.similarity - floor) / max(1 - floor, 1e-6)
                by_interaction[note.source] = max(by_interaction.get(note.source, 0), note.severity * nearness)
        if penalty := scale * min(_PENALTY * sum(by_interaction.values()), _MOST_PENALTY):
            context = replace(context, score=context.score - penalty, why={**context.why, "recent failures": -penalty})
        result.append(context)
    return sorted(result, key=lambda context: -context.score)


class Embedding:
    """Embeds notes and queries with a version's encoder, or by their words until a first artifact brings one."""

    def __init__(self, artifact: Artifact | None) -> None:
        self.name = artifact.manifest.encoder_fingerprint if artifact else "lexical"
        self._encoder: Encoder = artifact.encoder if artifact else LexicalEncoder()
        self.queries = artifact.embed_queries if artifact else self._encoder.encode
        self._passage_prefix = artifact.manifest.encoder.passage_prefix if artifact else ""

    def of_note(self, note: Note) -> Vectors:
        if note.encoder == self.name:
            return note.vectors
        if note.role != "document":
            return self.queries(note.texts)
        return self._encoder.encode([self._passage_prefix + labelled(text, note.details) for text in note.texts])


class LexicalEncoder:
    """Matches words and their parts."""

    def encode(self, texts: Sequence[str]) -> Vectors:
        counts = np.zeros((len(texts), _WIDTH), dtype=np.float32)
        for row, text in enumerate(texts):
            for code in map(zlib.crc32, _pieces(text)):
                counts[row, code % _WIDTH] += 1 if code & _WIDTH else -1
        return normalise(counts)


def _pieces(text: str) -> set[bytes]:
    words = (f" {word} " for word in re.findall(r"\w+", encodable(text).casefold()))
    return {word[start : start + 3].encode() for word in words for start in range(len(word) - 2)}
