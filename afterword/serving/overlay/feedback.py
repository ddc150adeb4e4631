"""Decide what an outcome or an added document changes at once, and for whom.

Trusted feedback on a conversation that had restricted contexts reaches the groups that may see them all. If another
process served the turn before, it reaches the asker's group, or the asker alone if they have several groups or a
private document.
"""

from collections.abc import Sequence
from dataclasses import replace

from afterword.core.contexts import ON_REQUEST, QUESTION, Scope, question_key
from afterword.core.formats import requested_format
from afterword.core.hashing import digest
from afterword.core.histories import recent_messages
from afterword.core.messages import Message
from afterword.core.sharing.answers import Exchange
from afterword.core.sharing.code import is_code
from afterword.core.sharing.lexicon import NO_EVIDENCE
from afterword.core.sharing.screening import CUT_SHORT, screen
from afterword.retrieval.chunks import chunk_spans, rough_token_starts
from afterword.serving.events import Event
from afterword.serving.overlay.journal import Note

_STRONG = 0.9
_BAD = 0.5
_LONGEST_EXAMPLE = 20_000
# Small encoders read this many whole. The next run cuts the document along its structure instead.
_CHUNK_TOKENS = 200


def changes_serving(outcome: Event) -> bool:
    score = outcome.get("score", _BAD)
    return "correction" in outcome or score < _BAD or score >= _STRONG


def feedback_note(outcome: Event, interaction: Event, *, needs_approval: bool) -> Note | None:
    """Where examples need approval, a fresh one is kept to its own user."""
    query, response, trusted = interaction["query"], interaction.get("response"), outcome["trusted"]
    served = [context["id"] for context in interaction.get("contexts", ())]
    correction, score = outcome.get("correction"), outcome.get("score", _BAD)
    origin = (interaction.get("tenant"), interaction["id"], trusted)
    key = digest(origin, correction is None, length=16)
    author = outcome.get("user_id", interaction.get("user_id"))
    if not trusted and author != interaction.get("user_id"):
        return None
    note = Note(key, "complaint", interaction["id"], trusted=trusted, author=author, texts=[query])
    if correction is not None and correction.strip() != (response or "").strip():
        note = replace(note, role="correction", response=correction, lowered=served, severity=1.0)
    elif correction is None and score < _BAD:
        note = replace(note, lowered=served, severity=1 - score / _BAD)
    elif _is_whole_answer(interaction):
        note = replace(note, role="strong response", response=response)
    else:
        return None
    if not query.strip() or len(query) + len(note.response or "") > _LONGEST_EXAMPLE:
        return None
    groups = interaction.get("serving", {}).get("visible_to") if note.response else None
    scope = Scope(interaction.get("tenant"), tuple(groups or ()), interaction.get("task"))
    on_request = {ON_REQUEST: True} if requested_format(interaction.get("metadata", {})) else {}
    note = replace(note, scope=scope, details={QUESTION: question_key(query), **on_request})
    if trusted and groups != [] and not (note.response and needs_approval):
        system = [{"role": "system", "content": interaction.get("system", "")}]
        messages = recent_messages(interaction.get("messages") or [*system, {"role": "user", "content": query}])
        if shared := for_others(note, messages, [outcome.get("tool_output", "")]):
            return shared
    own = scope.kept_to(interaction.get("user_id"), interaction.get("session_id"))
    return replace(note, scope=own) if own else None


def for_others(note: Note, messages: Sequence[Message] = (), looked_up: Sequence[str] = ()) -> Note | None:
    """The note as other users may be given it, if they may. Serving has no counts of askers, so it shows little."""
    exchange = Exchange(note.texts[0], note.response, messages, looked_up, by_operator=note.role == "correction")
    shown = screen(exchange, NO_EVIDENCE, digest((note.scope.tenant or "", note.source)))
    query, response = shown.example or (shown.query, None)
    # A note is all that its own asker gets too, and in prose they should not get a made-up name.
    if response != note.response and not (response and is_code(response)):
        return None
    return replace(note, texts=[query], response=response)


def document_note(document: Event) -> Note:
    scope = Scope.from_dict({name: document.get(name) for name in ("tenant", "groups", "user_id")})
    details: Event = {name: document[name] for name in ("title", "source", "timestamp", "metadata") if name in document}
    key = digest("document", scope.tenant, document["id"], length=16)
    text = document["text"]
    spans = list(chunk_spans(text, rough_token_starts(text), lambda _: _CHUNK_TOKENS))
    chunks, details["starts"] = [text[start:end] for start, end in spans], [start for start, _ in spans]
    return Note(key, "document", document["id"], scope, author=scope.user_id, texts=chunks, details=details)


def _is_whole_answer(interaction: Event) -> bool:
    metadata = interaction.get("metadata", {})
    cut_short = str(metadata.get("finish_reason") or metadata.get("stop_reason")).lower() in CUT_SHORT
    return bool(interaction.get("response", "").strip()) and not cut_short and "tool_calls" not in metadata
