"""Check and type a row's fields. Whatever the format, every row that is not plainly clean passes through here."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from afterword.core.dialects.conversation import is_spoken
from afterword.core.errors import InputError
from afterword.core.histories import SHORT, History, Link
from afterword.core.messages import text_of, without_reasoning
from afterword.core.text import storable, strict_json
from afterword.core.values import as_text, dig, parsed, present
from afterword.serving.request import groups_in, tenant_in
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.conversations import (
    Conversations,
    Examples,
    own_words,
    request_fields,
    within_limit,
    without_blocks,
)
from afterword.tasks.ingest.files.json_records import decoded
from afterword.tasks.ingest.formats.calls import answer_of, chat_messages, refuse_placeholder
from afterword.tasks.ingest.rows import SIGNALS, Fields, Reject, Row, RowError
from afterword.tasks.ingest.values import AmbiguousError, Values, answer_in, decimal_marks, is_missing, shown
from afterword.tasks.warehouse.conversations import head_text, thread_of
from afterword.tasks.warehouse.redaction import has_private_data, redact_all

_ESCAPED_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")
_NAMES = ("id", "tenant", "interaction_id", "session_id", "user_id", "task", "model", "name", "version")
_TEXTS = ("query", "response", "system", *SIGNALS[1:], "text", "title", "source")
_PRIVATE = ("query", "response", "system", "messages", "contexts", "metadata", "extras", *SIGNALS[1:])
# A table's response may be an answer in JSON, so it is opened only if it has one of these.
_BODY_KEYS = ("role", "choices", "candidates", "object", "stopReason", "generations", "lc")
_QUALITY = re.compile(
    r"(?:(?:user|human|overall|answer|response|is)[\W_]?)*"
    r"(?:feedback|thumbs?(?:[\W_]?up)?|rating|stars|score|reward|quality|helpful(?:ness)?|correct(?:ness)?|accuracy"
    r"|satisfaction|csat|success)(?:[\W_]?(?:score|rating))?",
    re.IGNORECASE,
)


class Normaliser:
    def __init__(self, options: ReadOptions, values: Values, examples: Examples, note: Callable[[str], None]) -> None:
        self._options, self.values, self._note = options, values, note
        self._conversations = Conversations(examples)
        self._kinds = {
            "interactions": self._interaction,
            "outcomes": self._outcome,
            "kpis": self._kpi,
            "documents": self._document,
        }

    def rows(self, row: Row) -> Iterator[Row | Reject]:
        """Yield rows with exactly the types that the warehouse stores, times as epoch microseconds."""
        expand = {"call": self._conversations.call, "conversation": self._conversations.transcript}.get(row.kind)
        try:
            yield from [Row(one.kind, self._typed(one), row.record) for one in (expand(row) if expand else [row])]
        except AmbiguousError as error:
            place = f"{row.record.file}, line {row.record.line}"
            raise InputError(f"{place}: {error.cause}. Nothing was loaded from it.", error.remedy) from None
        except RowError as error:
            yield Reject(row.record, str(error))
        except (AttributeError, LookupError, TypeError) as error:
            yield Reject(row.record, f"its messages have an unknown shape ({type(error).__name__}: {error})")

    def _typed(self, row: Row) -> Fields:
        fields = {name: value for name, value in row.fields.items() if value is not None}
        metadata = decoded(fields.pop("metadata", None))
        if metadata not in (None, "", {}):
            fields["metadata"] = metadata if isinstance(metadata, dict) else {"metadata": metadata}
        for name in fields.keys() & _NAMES:
            fields[name] = _name(name, fields[name])
        fields["timestamp"] = self.values.time(fields.get("timestamp"))
        if fields.get("tool_output") == []:
            fields["tool_output"] = "[]"  # An empty result is a result.
        self._kinds[row.kind](fields)
        for name in fields.keys() & _TEXTS:
            fields[name] = _text(fields[name])
        history = _long_history(fields) if row.kind == "interactions" else None
        if self._options.redact and row.kind != "documents":
            _keep_owners(fields)
            fields |= {name: redact_all(fields[name]) for name in fields.keys() & _PRIVATE}
        for name in fields.keys() & {"messages", "contexts", "metadata", "extras", "serving"}:
            fields[name] = _json(fields[name])
        fields["is_long"] = history is not None
        return fields | self._shared(history, fields) if history else fields

    def stored_message(self, link: Link) -> str:
        return _storable_json(strict_json(redact_all(link.message)) if self._options.redact else link.text)

    def _shared(self, history: History, fields: Fields) -> Fields:
        """What staging needs to store a long request. Its `messages` then only go into the fingerprint."""
        head = History(redact_all(list(history.head))) if self._options.redact else history
        text = head_text(head, fields.get("system"))
        thread = thread_of(history, fields.get("session_id"), fields.get("user_id"))
        return {"head": text and _storable_json(text), "thread": thread, "last": history.last}

    def _interaction(self, fields: Fields) -> None:
        fields |= _decoded_cells(fields)
        if not isinstance(fields.get("messages", History()), History) and fields.keys().isdisjoint(("turn", "serving")):
            fields["messages"] = own_words(chat_messages(fields["messages"]))
        if fields.get("messages") and not _text(fields.get("query")):
            fields |= {"messages": None} | request_fields(fields["messages"]) | present(system=fields.get("system"))
        if isinstance(fields.get("query"), list) and (asked := own_words(chat_messages([_turn(fields["query"])]))):
            fields |= request_fields(asked) | present(messages=fields.get("messages"))
        if not (query := _text(fields.get("query"))):
            raise RowError("query is missing or empty")
        fields["query"] = without_blocks(query) or query
        if isinstance(fields.get("system"), str):
            fields["system"] = without_blocks(fields["system"])
        if "serving" not in fields:
            refuse_placeholder("the query", query)
            refuse_placeholder("the response", fields.get("response"))
        contexts = decoded(fields.get("contexts"))
        fields["contexts"] = contexts if isinstance(contexts, list) or not contexts else [contexts]
        fields["groups"] = _json(fields.get("groups"))
        fields["aliases"] = [name for alias in fields.get("aliases", ()) if (name := _name("id", alias))] or None
        self._feedback(fields)

    def _outcome(self, fields: Fields) -> None:
        if not fields.get("interaction_id"):
            raise RowError("interaction_id is missing")
        named = fields.pop("score_name", None)
        if named is not None:
            self._named_score(str(named), fields)
        else:
            self._feedback(fields)
            if fields["score"] is None and not any(_text(fields.get(name)) for name in SIGNALS[1:]):
                raise RowError(f"it has none of {', '.join(SIGNALS)}")

    def _named_score(self, name: str, fields: Fields) -> None:
        """A high score is not always good, so only scores known to measure quality count. The rest are metadata."""
        declared = self._options.scores
        direction = declared.get(name) if declared else "up" if _QUALITY.fullmatch(name) else None
        fields["metadata"] = fields.get("metadata", {}) | present(name=name, value=fields.get("score"))
        value = fields.get("score")
        if isinstance(value, str) and answer_in(value) is None and not decimal_marks(value):
            fields["score"] = None  # A category that says neither good nor bad.
        if direction is None:
            if fields.pop("score", None) is not None and not declared:
                self._note(f"The score {name} is kept as metadata; --score {name}=up or =down counts it.")
            fields["metadata"] |= present(comment=fields.pop("comment", None))
        self._feedback(fields)
        if direction == "down" and fields["score"] is not None:
            fields["score"] = 1 - fields["score"]

    def _feedback(self, fields: Fields) -> None:
        fields["score"] = self.values.score(fields.get("score"))
        fields["trusted"] = self.values.flag("trusted", fields.get("trusted"))

    def _kpi(self, fields: Fields) -> None:
        if not fields.get("name"):
            raise RowError("name is missing")
        fields["value"] = self.values.number(f"the value of {fields['name']}", fields.get("value"))
        if fields["value"] is None:
            raise RowError(f"the value of {fields['name']} is missing")
        if fields["timestamp"] is None and not fields.get("session_id") and not fields.get("user_id"):
            raise RowError("it has no timestamp, session_id or user_id, so it cannot be traced to interactions")

    def _document(self, fields: Fields) -> None:
        if not _text(fields.get("text")):
            raise RowError("text is missing or empty")
        groups = decoded(fields.get("groups", []))
        if isinstance(groups, str):
            groups = [name.strip(" []{}\"'") for name in re.split(r"[,;|\n]", groups)]
        names = (_name("groups", group) for group in (groups if isinstance(groups, list) else [groups]))
        fields["groups"] = [name for name in names if name] or None


def _decoded_cells(fields: Fields) -> Fields:
    """What to put in place of a row's query and response where they hold a call's own bodies, or its reasoning."""
    query, response = fields.get("query"), fields.get("response")
    found: Fields = {"response": without_reasoning(response)} if isinstance(response, str) else {}
    if fields.keys().isdisjoint(("turn", "serving")):  # Otherwise a text is known to be just what was said.
        query, response = parsed(query), parsed(response)
        found |= {"query": None, "messages": query} if not fields.get("messages") and _is_request(query) else {}
    if isinstance(response, dict) and not response.keys().isdisjoint(_BODY_KEYS):
        reply = answer_of(response, structured=True)
        facts = present(tool_calls=reply.tool_calls, finish_reason=reply.finish_reason, error=reply.error)
        found |= {} if reply.bare else {"response": reply.text, "metadata": fields.get("metadata", {}) | facts}
    return found


def _is_request(value: Any) -> bool:
    turns = value if isinstance(value, list) else dig(value, "messages") or dig(value, "contents")
    return isinstance(turns, list) and bool(dig(turns, 0, "role")) and is_spoken(turns)


def _keep_owners(fields: Fields) -> None:
    """Tenants and groups that are named by e-mail addresses must not all become one."""
    metadata = fields.get("extras", {}) | fields.get("metadata", {})
    if not fields.get("tenant") and (tenant := tenant_in(metadata)) and has_private_data(tenant):
        fields["tenant"] = tenant
    fields["groups"] = fields.get("groups") or _json(groups_in(metadata))


def _long_history(fields: Fields) -> History | None:
    """Leaves in `messages` what can be written as JSON in constant time, unless the record itself held them all."""
    messages = fields.get("messages")
    if isinstance(messages, History):
        long = messages.is_long and messages.last
        fields["messages"] = [*messages.head, long.key.hex()] if long else list(messages)
        return messages if long else None
    if not isinstance(messages, list) or len(messages) <= SHORT or not all(type(said) is dict for said in messages):
        return None
    history = History().extended(within_limit(messages))
    return history if history.is_long else None


def _turn(content: list[Any]) -> Any:
    return content if dig(content, 0, "role") else {"role": "user", "content": content}


def _name(field: str, value: Any) -> str | None:
    """Ids are text: 007 stays 007, and the number 7.0 is 7."""
    if isinstance(value, dict | list):
        raise RowError(f"{field} is {shown(value)}, but must be text or a number")
    if isinstance(value, float):
        value = None if is_missing(value) else int(value) if value.is_integer() else value
    return None if value is None else storable(as_text(value)).strip() or None


def _text(value: Any) -> str | None:
    if value is None or value == []:
        return None
    parts = isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)
    text = (text_of(value) or as_text(value)) if parts else as_text(value)
    return storable(text) if text and not text.isspace() else None


def _json(value: Any) -> str | None:
    if value in (None, "", [], {}):
        return None
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return _json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))
    return _storable_json(text)


def _storable_json(text: str) -> str:
    return storable(_ESCAPED_NUL.sub("\\1\ufffd", text) if "\\u0000" in text else text)
