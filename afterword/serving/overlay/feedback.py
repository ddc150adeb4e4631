"""Decide what an outcome or an added document changes at once, and for whom.

Trusted feedback on a conversation that had restricted contexts reaches the groups that may see them all. If another
process served the turn before, it reaches the asker's group, or the asker alone if they have several groups or a
private document.
"""

from dataclasses import replace

from afterword.core.contexts import ON_REQUEST, QUESTION, STATE, TOOLS, Scope, question_key
from afterword.core.formats import requested_format
from afterword.core.hashing import digest
from afterword.core.histories import recent_messages
from afterword.core.sharing.answers import Exchange
from afterword.core.sharing.code import is_code
from afterword.core.sharing.lexicon import NO_EVIDENCE
from afterword.core.sharing.screening import CUT_SHORT, screen
from afterword.core.tool_calls import ToolCall, calls_of, name_of, read_correction, written
from afterword.core.transcripts import has_history, tools_called, transcript
from afterword.retrieval.chunks import chunk_spans, rough_token_starts
from afterword.serving.events import SESSION, Event
from afterword.serving.overlay.journal import CALLS, Note, Role

_STRONG = 0.9
_BAD = 0.5
_LONGEST_EXAMPLE = 20_000
# Small encoders read this many whole. The next run cuts the document along its structure instead.
_CHUNK_TOKENS = 200


def changes_serving(outcome: Event) -> bool:
    """An episode's score says nothing of a single step until a run has shared it out."""
    score = outcome.get("score", _BAD)
    decisive = "correction" in outcome or score < _BAD or score >= _STRONG
    return decisive and not outcome["interaction_id"].startswith(SESSION)


def feedback_note(outcome: Event, interaction: Event, *, needs_approval: bool, of_agent: bool) -> Note | None:
    """Where examples need approval, a fresh one is kept to its own user."""
    trusted, author = outcome["trusted"], outcome.get("user_id", interaction.get("user_id"))
    if not trusted and author != interaction.get("user_id"):
        return None
    if not (judged := _judged(outcome, interaction)):
        return None
    role, severity, text, calls = judged
    system = [{"role": "system", "content": interaction.get("system", "")}]
    messages = interaction.get("messages") or [*system, {"role": "user", "content": interaction["query"]}]
    earlier = tools_called(messages)
    shows_state = has_history(messages) and bool(of_agent or calls or earlier)
    query, response = transcript(messages) if shows_state else interaction["query"], written(text, calls) or None
    if not query.strip() or len(query) + len(response or "") > _LONGEST_EXAMPLE:
        return None
    groups = interaction.get("serving", {}).get("visible_to") if response else None
    scope = Scope(interaction.get("tenant"), tuple(groups or ()), interaction.get("task"))
    named = {STATE: shows_state, TOOLS: sorted({*earlier, *map(name_of, calls)}), CALLS: calls}
    named[ON_REQUEST] = bool(requested_format(interaction.get("metadata", {}))) and not calls
    note = Note(
        digest((interaction.get("tenant"), interaction["id"], trusted), "correction" not in outcome, length=16),
        role,
        interaction["id"],
        scope,
        trusted,
        author,
        [query],
        response,
        lowered=[context["id"] for context in interaction.get("contexts", ())] if severity else (),
        severity=severity,
        details={QUESTION: question_key(query)} | {name: value for name, value in named.items() if value},
    )
    if trusted and groups != [] and not (response and needs_approval):
        looked_up, by_operator = [outcome.get("tool_output", "")], role == "correction"
        exchange = Exchange(interaction["query"], text or None, recent_messages(messages), looked_up, by_operator)
        if shared := for_others(note, replace(exchange, tool_calls=calls, shows_state=shows_state)):
            return shared
    own = scope.kept_to(interaction.get("user_id"), interaction.get("session_id"))
    return replace(note, scope=own) if own else None


def for_others(note: Note, exchange: Exchange) -> Note | None:
    """The note as other users may be given it, if they may. Serving has no counts of askers, so it shows little."""
    shown = screen(exchange, NO_EVIDENCE, digest((note.scope.tenant or "", note.source)))
    query, text = shown.example or (shown.query, None)
    if shown.tool_calls:
        details = note.details | {CALLS: shown.tool_calls}
        return replace(note, texts=[query], response=written(text, shown.tool_calls), details=details)
    # A note is all that its own asker gets too, and in prose they should not get a made-up name.
    if text != note.response and not (text and is_code(text)):
        return None
    return replace(note, texts=[query], response=text)


def _judged(outcome: Event, interaction: Event) -> tuple[Role, float, str, tuple[ToolCall, ...]] | None:
    """The note's role, how bad the logged action was, and the action to show."""
    metadata, score = interaction.get("metadata", {}), outcome.get("score", _BAD)
    text, calls = interaction.get("response") or "", calls_of(metadata)
    if "correction" in outcome:
        if written(*(right := read_correction(outcome["correction"]))).strip() != written(text, calls).strip():
            return "correction", 1.0, *right
    elif score < _BAD:
        return "complaint", 1 - score / _BAD, "", ()
    cut_short = str(metadata.get("finish_reason") or metadata.get("stop_reason")).lower() in CUT_SHORT
    return ("strong response", 0.0, text, calls) if (text.strip() or calls) and not cut_short else None


def document_note(document: Event) -> Note:
    scope = Scope.from_dict({name: document.get(name) for name in ("tenant", "groups", "user_id")})
    details: Event = {name: document[name] for name in ("title", "source", "timestamp", "metadata") if name in document}
    key = digest("document", scope.tenant, document["id"], length=16)
    text = document["text"]
    spans = list(chunk_spans(text, rough_token_starts(text), lambda _: _CHUNK_TOKENS))
    chunks, details["starts"] = [text[start:end] for start, end in spans], [start for start, _ in spans]
    return Note(key, "document", document["id"], scope, author=scope.user_id, texts=chunks, details=details)
