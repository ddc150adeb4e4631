"""Rank the overlay's fresh contexts among an artifact's, and lower the contexts that recently failed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from afterword.core.contexts import KINDS, QUESTION, Context, Kind, question_key
from afterword.retrieval.documents.filters import meets
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.serving.journal import Note
from afterword.serving.overlay import Match, Overlay

# A correction outranks an example that is this much more similar to the query.
_CORRECTION_LEAD = 0.1
_PENALTY = 0.15
_MOST_PENALTY = 0.6
_MOST_MATCHES = 200
# A query is less similar to the passage that answers it than to a paraphrase.
_DOCUMENT_FLOOR_SHARE = 0.4


def blended(retriever: Retriever, overlay: Overlay, query: Query, floor: float) -> list[Context]:
    """Return the candidates of every kind. Feedback applies to queries at least `floor` similar to its own."""
    matches = _relevant(overlay, query, floor)
    candidates = []
    for kind in KINDS:
        if places := getattr(retriever.layout, f"{kind}s"):
            fresh = [match for match in matches if _kind(match) == kind and _id(match) not in query.excluded]
            fresh = _agreeing(fresh) if kind == "example" else fresh
            lowering = any(match.note.lowered for match in matches)
            stored = _current(retriever, query, kind, _outdated(overlay, fresh), more=2 * places if lowering else 0)
            fresh = _limited(fresh, places, stored)
            found = [*stored, *(_placed(match, stored, query, retriever) for match in fresh)]
            candidates += _lowered(found, matches, floor) if lowering else found
    return candidates


def _relevant(overlay: Overlay, query: Query, floor: float) -> list[Match]:
    matches = (m for m in overlay.matches(query, floor * _DOCUMENT_FLOOR_SHARE) if _passes_filter(m.note, query))
    near = (m for m in matches if m.similarity >= floor or m.note.role == "document")
    return list(islice((m for m in near if not query.excluded or m.note.lesson not in query.excluded), _MOST_MATCHES))


def _passes_filter(note: Note, query: Query) -> bool:
    fields = {"id": note.source, **note.details, **note.details.get("metadata", {})}
    return note.role != "document" or meets(query.where, fields)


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
    known = {(_question(context.text, context.details), context.response) for context in stored}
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
    why = {"similarity": float(adapter(match.vector) @ adapter(query.vector)) if adapter else match.similarity}
    if note.role == "correction":
        why["correction"] = _CORRECTION_LEAD
    own = sum(why.values())
    leads = [(own - context.why.get("similarity", context.score), context.score) for context in stored]
    above = [score + lead for lead, score in leads if lead >= 0]
    score = max(above) if above else min((score + lead for lead, score in leads), default=own)
    details = {**note.details, "fresh": note.role}
    if starts := details.pop("starts", None):
        details |= {"start": starts[match.part], "end": starts[match.part] + len(note.texts[match.part])}
    return Context(
        _id(match), kind, note.texts[match.part], note.response, (note.source,), score, note.scope, details, why
    )


def _lowered(contexts: Sequence[Context], matches: Sequence[Match], floor: float) -> list[Context]:
    """The nearer the failed query, the larger the penalty. An example that gave the corrected answer is spared."""
    scale = max([1.0, *(abs(context.score) for context in contexts)])
    result = []
    for context in contexts:
        by_interaction: dict[str, float] = {}
        for match in matches:
            note = match.note
            if context.id in note.lowered and (note.response is None or note.response != context.response):
                nearness = (match.similarity - floor) / max(1 - floor, 1e-6)
                by_interaction[note.source] = max(by_interaction.get(note.source, 0), note.severity * nearness)
        if penalty := scale * min(_PENALTY * sum(by_interaction.values()), _MOST_PENALTY):
            context = replace(context, score=context.score - penalty, why={**context.why, "recent failures": -penalty})
        result.append(context)
    return sorted(result, key=lambda context: -context.score)
