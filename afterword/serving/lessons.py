"""Decide what an outcome or an added document changes at once, and for whom."""

import re
from dataclasses import replace

from afterword.contexts import Scope
from afterword.hashing import digest
from afterword.messages import text_of
from afterword.privacy import has_private_data, redact
from afterword.serving.events import Event
from afterword.serving.journal import Note

_STRONG = 0.9
_BAD = 0.5
_LONGEST_EXAMPLE = 20_000
_REFERENCE = re.compile(r"\d(?:[ -]?\d){4,}")
# About 200 tokens, which small encoders read whole. The next run cuts the document along its structure instead.
_CHUNK = re.compile(
    r"\S.{0,799}\Z|\S.{200,799}(?=\n\n)|\S.{200,798}[.!?\u3002](?=\s)|\S.{0,799}(?=\s)|\S.{0,799}", re.DOTALL
)


def changes_serving(outcome: Event) -> bool:
    score = outcome.get("score", _BAD)
    return "correction" in outcome or score < _BAD or score >= _STRONG


def lesson_from(outcome: Event, interaction: Event) -> Note | None:
    query, response, trusted = interaction["query"], interaction.get("response"), outcome["trusted"]
    served = [context["id"] for context in interaction.get("contexts", ())]
    correction, score = outcome.get("correction"), outcome.get("score", _BAD)
    origin = (interaction.get("tenant"), interaction["id"], trusted)
    key = digest(origin, correction is None, length=16)
    note = Note(key, "complaint", interaction["id"], trusted=trusted, author=interaction.get("user_id"), texts=[query])
    if correction is not None and correction.strip() != (response or "").strip():
        note = replace(note, role="correction", response=correction, lowered=served, severity=1.0)
    elif correction is None and score < _BAD:
        note = replace(note, lowered=served, severity=1 - score / _BAD)
    elif _is_whole_answer(interaction):
        note = replace(note, role="strong response", response=response)
    else:
        return None
    scope = _audience(note, interaction)
    if scope is None or not query.strip() or len(query) + len(note.response or "") > _LONGEST_EXAMPLE:
        return None
    if not (scope.user_id or scope.session_id):
        query = _REFERENCE.sub("[NUMBER]", redact(query))
    return replace(note, scope=scope, texts=[query])


def document_note(document: Event) -> Note:
    scope = Scope.from_dict({name: document.get(name) for name in ("tenant", "groups", "user_id")})
    details: Event = {name: document[name] for name in ("title", "source", "metadata") if name in document}
    key = digest("document", scope.tenant, document["id"], length=16)
    found = list(_CHUNK.finditer(document["text"]))
    chunks, details["starts"] = [chunk[0].strip() for chunk in found], [chunk.start() for chunk in found]
    return Note(key, "document", document["id"], scope, author=scope.user_id, texts=chunks, details=details)


def _is_whole_answer(interaction: Event) -> bool:
    metadata = interaction.get("metadata", {})
    cut_short = metadata.get("finish_reason") in ("length", "content_filter", "interrupted")
    return bool(interaction.get("response", "").strip()) and not cut_short and "tool_calls" not in metadata


def _audience(note: Note, interaction: Event) -> Scope | None:
    """None where only its own user may be affected, and that user is unknown."""
    shared = Scope(tenant=interaction.get("tenant"), task=interaction.get("task"))
    if note.trusted and note.response is None:
        return shared
    groups = interaction.get("serving", {}).get("visible_to")
    shared = replace(shared, groups=tuple(groups or ()))
    if note.trusted and groups != [] and not _is_personal(note, interaction):
        return shared
    if user_id := interaction.get("user_id"):
        return replace(shared, user_id=user_id)
    return replace(shared, session_id=session_id) if (session_id := interaction.get("session_id")) else None


def _is_personal(note: Note, interaction: Event) -> bool:
    """A query can be masked and still teach. An answer cannot, nor one that rests on a tool's result or a picture."""
    messages, answer = interaction.get("messages", ()), note.response or ""
    parts = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    if any(m.get("role") in ("tool", "function") for m in messages) or not all(text_of([part]) for part in parts):
        return True
    said = [interaction["query"], interaction.get("system", ""), *(text_of(m.get("content")) for m in messages)]
    return has_private_data(answer) or not _references("\n".join(said)).isdisjoint(_references(answer))


def _references(text: str) -> set[str]:
    """Runs of five digits or more, such as an order's number, or a phone's however it is spaced."""
    return {re.sub(r"\D", "", found) for found in _REFERENCE.findall(text)}
