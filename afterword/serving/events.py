"""Build the records that an app leaves in the inbox: the native log format, plus `v` and `event`."""

import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from afterword.core.contexts import Context, Scope
from afterword.core.credentials import without_credentials
from afterword.core.errors import InputError
from afterword.core.hashing import digest
from afterword.core.histories import since_reply, system_prompt
from afterword.core.messages import SYSTEM_ROLES, Message, query_of, reactions_in, text_of
from afterword.core.text import strict_json
from afterword.core.tool_calls import calls_of
from afterword.serving.concurrency import BoundedCache
from afterword.serving.messages import storable
from afterword.serving.prompt import Prompt, exposures
from afterword.serving.request import groups_from, groups_in, metadata_from, name_from, new_id, tenant_in

if TYPE_CHECKING:
    from afterword.core.dialects import Reply

Event = dict[str, Any]

FORMAT = 2
SIGNALS = ("score", "correction", "comment", "follow_up", "tool_output")
SESSION = "session:"
"""Feedback on a whole session gives this and the session's id as its `interaction_id`."""

_REMEMBERED_TURNS = 20_000

Groups = list[str] | None
"""None restricts nobody. With no group, only the asker is left."""


def encoded(event: Mapping[str, Any]) -> bytes:
    """One line of valid UTF-8 and strict JSON, whatever the values hold."""
    return strict_json(event).encode() + b"\n"


def safe_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in JSON's types, without credentials."""
    return dict(json.loads(without_credentials(strict_json(metadata)))) if metadata else {}


def interaction_event(prompt: Prompt, response: str | None, model: str | None, metadata: Mapping[str, Any]) -> Event:
    scope, messages, failure = prompt.request.scope, prompt.request.messages, prompt.request.failure
    metadata = safe_metadata({**prompt.request.metadata, **metadata})
    scope, kept_to = replace(scope, tenant=scope.tenant or tenant_in(metadata)), groups_in(metadata)
    reply = {"role": "assistant", "content": response, "tool_calls": metadata.get("tool_calls")}
    serving = {
        "arm": prompt.arm,
        **prompt.experiment,
        "groups": list(scope.groups or kept_to) or None,
        "visible_to": _visible_to([*prompt.contexts, *(failure.seen if failure else ())], kept_to),
        "turn": _turn_key(scope, [*messages, reply]),
        "follows": _previous_turn(scope, messages),
    }
    return _event(
        "interaction",
        id=prompt.id,
        query=query_of(messages),
        response=_text("response", response),
        tenant=scope.tenant,
        task=scope.task,
        user_id=scope.user_id,
        session_id=scope.session_id,
        model=_text("model", model),
        system=system_prompt(messages) or None,
        messages=None if _is_single_turn(messages) else messages,
        metadata=metadata or None,
        version=prompt.version,
        contexts=exposures(prompt.contexts, prompt.propensities),
        serving=_present(serving),
    )


def outcome_event(
    interaction_id: object, *, trusted: object, tenant: object = None, user_id: object = None, **signals: object
) -> Event:
    if not (known := name_from("interaction_id", interaction_id)):
        raise InputError(
            "Feedback names no interaction.", "Give the `interaction_id` that `record` returned, or a `session_id`."
        )
    if not isinstance(trusted, bool):
        raise InputError(f"`trusted` is {trusted!r}.", "Give true or false.")
    if isinstance(correction := signals.get("correction"), Mapping) or hasattr(correction, "model_dump"):
        signals["correction"] = _corrected_action(storable(correction))
    given = {
        name: _score(value) if name == "score" else _text(name, value) for name, value in _present(signals).items()
    }
    given = {name: value for name, value in given.items() if not isinstance(value, str) or value.strip()}
    if not given:
        raise InputError("The feedback is empty.", f"Give at least one of {', '.join(SIGNALS)}.")
    names = {"tenant": name_from("tenant", tenant), "user_id": name_from("user_id", user_id)}
    return _event("outcome", id=new_id(), interaction_id=known, **names, trusted=trusted, **given)


def subject_of(interaction_id: object, session_id: object, correction: object) -> object:
    """What feedback is about, as its `interaction_id`."""
    if session_id is None:
        return interaction_id
    if interaction_id is not None or correction is not None:
        raise InputError(
            "Feedback on a session names no interaction and holds no correction.",
            "Give `session_id` with the episode's `score`, and correct a step by its own id.",
        )
    return (name := name_from("session_id", session_id)) and SESSION + name


def _corrected_action(message: Mapping[str, Any]) -> str:
    from afterword.core.dialects import decode_reply

    reply = decode_reply({"role": "assistant", **message})
    calls, text = calls_of({"tool_calls": reply.tool_calls}), reply.text or ""
    if not calls and not (text and message.get("content")):
        raise InputError(
            "`correction` is a mapping with neither `content` nor `tool_calls`.",
            'Give text, or {"tool_calls": [{"type": "function", "function": {"name": ..., "arguments": ...}}]}.',
        )
    return strict_json({"role": "assistant", "content": text or None, "tool_calls": calls}) if calls else text


def document_event(text: object, *, groups: object, metadata: object, **names: object) -> Event:
    if not isinstance(text, str) or not text.strip():
        raise InputError("The document has no text.", "Give its text as a string; `afterword ingest` reads files.")
    fields: dict[str, Any] = {name: name_from(name, value) for name, value in names.items()}
    details = metadata_from(metadata)
    fields |= {"text": text, "groups": list(groups_from(groups)) or None}
    fields["id"] = fields.get("id") or digest(_present(fields))
    fields |= {
        "tenant": fields.get("tenant") or tenant_in(details),
        "groups": fields["groups"] or groups_in(details) or None,
    }
    return _event("document", **fields, metadata=details or None)


def reaction_event(later: Event, earlier: Event) -> Event:
    """What the user or a tool said next, as an outcome of the turn before. Its id makes a repeat harmless."""
    signals = reactions_in(since_reply(later.get("messages") or ()))
    fields = {"interaction_id": earlier["id"], "tenant": earlier.get("tenant"), "trusted": False, **signals}
    return _event("outcome", id=digest(fields), **fields, user_id=later.get("user_id")) | {
        "timestamp": later["timestamp"]
    }


def facts_of(reply: "Reply") -> dict[str, Any]:
    """What `metadata` keeps of a reply. A provider's words for an error may quote a key, so they are left out."""
    facts = {
        "tool_calls": reply.tool_calls,
        "finish_reason": None if reply.error else reply.finish_reason,
        "error": reply.error and "the model reported an error",
        "usage": reply.usage,
        "response_id": reply.id,
    }
    return {name: value for name, value in facts.items() if value}


def text_in(reply: "Reply") -> str | None:
    return None if reply.error else reply.text or ("" if reply.tool_calls else None)


def _turn_key(scope: Scope, messages: Sequence[Message]) -> str:
    """Name a conversation that ends in a reply. For a known asker its end is enough, so history may be trimmed."""
    spoken = [message for message in messages if message.get("role") not in SYSTEM_ROLES]
    ending = spoken[-2:] if scope.is_private else spoken
    said = [(text_of(message.get("content")).strip(), _call_ids(message)) for message in ending]
    return digest(scope.tenant, scope.task, scope.user_id, scope.session_id, said, length=24)


def _call_ids(message: Message) -> list[str]:
    calls = message.get("tool_calls") or ()
    return [str(call.get("id") if isinstance(call, Mapping) else getattr(call, "id", "")) for call in calls]


def _previous_turn(scope: Scope, messages: Sequence[Message]) -> str | None:
    said = since_reply(messages)
    return _turn_key(scope, messages[: -len(said)]) if said else None


def _visible_to(contexts: Sequence[Context], kept_to: Sequence[str]) -> list[str] | None:
    """The groups that may see all the restricted contexts in a prompt, and so what was answered from them."""
    if any(c.kind == "document" and c.scope.is_private for c in contexts):
        return []
    limits = [set(groups) for groups in (kept_to, *(context.scope.groups for context in contexts)) if groups]
    return sorted(set.intersection(*limits)) if limits else None


def _is_single_turn(messages: Sequence[Message]) -> bool:
    plain = all(message.keys() == {"role", "content"} and isinstance(message["content"], str) for message in messages)
    return plain and [message["role"] for message in messages] in (["user"], ["system", "user"])


def _event(kind: str, *, id: str, **fields: object) -> Event:
    return {"v": FORMAT, "event": kind, "id": id, "timestamp": datetime.now(UTC).isoformat(), **_present(fields)}


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _text(name: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"`{name}` is of type {type(value).__name__}.", "Give it as a string.")
    return value


def _score(value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(
            f"`score` is {value!r}, but scores run from 0 to 1.", "Convert it: for five stars, (stars - 1) / 4."
        )
    return float(value)


class Audiences:
    """Who may see an answer. It can repeat any context of its conversation, not only those of its own prompt."""

    def __init__(self) -> None:
        self._turns: BoundedCache[str, tuple[Groups]] = BoundedCache(_REMEMBERED_TURNS)

    def narrow(self, interaction: Event, has_private_documents: Callable[[], bool]) -> None:
        """Limit its `visible_to` to that of the turn before."""
        serving = interaction["serving"]
        if follows := serving.get("follows"):
            (earlier,) = self._turns.get(follows) or (_assumed(serving.get("groups"), has_private_documents()),)
            if earlier is not None:
                serving["visible_to"] = [group for group in earlier if group in serving.get("visible_to", earlier)]
        self._turns[serving["turn"]] = (serving.get("visible_to"),)


def _assumed(groups: Groups, has_private_documents: bool) -> Groups:
    """A turn that another process served may have had the asker's own documents, or contexts of any of their groups."""
    return [] if has_private_documents or (groups and len(groups) > 1) else groups
