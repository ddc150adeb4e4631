"""What an app asks for, checked once at the edge."""

import numbers
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from afterword.core.contexts import Scope
from afterword.core.dialects import DecodeError, chat_format, chat_tools
from afterword.core.errors import InputError
from afterword.core.messages import SYSTEM_ROLES, Message, query_of
from afterword.retrieval.documents.filters import Where, checked_filter
from afterword.serving.conversations import dialect_of, in_chat_shape, is_plain_chat, own_messages
from afterword.serving.owners import groups_in, tenant_in
from afterword.serving.placing import Dialect, role_of
from afterword.serving.values import storable

GENERATED_ID = "aw_"

Chat = str | Sequence[Any]
Name = str | int | uuid.UUID


class Options(TypedDict, total=False):
    """The keywords of `compose`."""

    id: Name | None
    tenant: Name | None
    groups: Iterable[Name] | None
    task: str | None
    user_id: Name | None
    session_id: Name | None
    metadata: Mapping[str, Any] | None
    where: Where | None
    tools: Sequence[Any] | None
    response_format: Mapping[str, Any] | type | None
    api: Dialect | None


@dataclass(frozen=True)
class Request:
    id: str
    messages: list[Message]
    """In chat shape: what is searched with, and recorded."""
    scope: Scope
    metadata: Mapping[str, Any]
    where: Where | None = None
    given: Sequence[Any] = ()
    """The app's own messages, which are sent."""
    dialect: Dialect = "chat"

    @classmethod
    def of(cls, chat: Chat, options: Mapping[str, Any]) -> Self:
        if options.get("api") is None and is_plain_chat(chat):
            return cls.decoded([dict(message) for message in chat], options)
        given = own_messages(chat)
        messages = given if isinstance(chat, str) else _readable(given)
        return replace(cls.decoded(messages, options), given=given, dialect=dialect_of(given, options.get("api")))

    @classmethod
    def decoded(cls, messages: list[Message], options: Mapping[str, Any]) -> Self:
        check_options(options)
        metadata = metadata_from(options.get("metadata"))
        names = {key: name_from(key, options.get(key)) for key in ("tenant", "task", "user_id", "session_id")}
        names["tenant"] = names["tenant"] or tenant_in(metadata)
        if shape := _shape(options):
            earlier = metadata.get("request")
            metadata["request"] = (earlier if isinstance(earlier, dict) else {}) | shape
        return cls(
            name_from("id", options.get("id")) or new_id(),
            messages,
            Scope(groups=groups_from(options.get("groups")) or tuple(groups_in(metadata)), **names),
            metadata,
            checked_filter(options.get("where")),
            messages,
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """Read a record in the native log format, ignoring the fields that do not bear on a prompt."""
        chat = record.get("messages") or record.get("query")
        if chat is None:
            raise InputError("There is neither `query` nor `messages`.", "Give one of them.")
        chat, query = own_messages(chat), record.get("query")
        if query and role_of(chat[-1]) in ("assistant", *SYSTEM_ROLES) and query != query_of(_readable(chat)):
            chat += own_messages(query)
        if record.get("system") and not any(role_of(message) in SYSTEM_ROLES for message in chat):
            chat.insert(0, {"role": "system", "content": record["system"]})
        own = {key: record[key] for key in Options.__annotations__ if record.get(key) is not None}
        return cls.of(chat, {**defaults, **own})


def new_id() -> str:
    return GENERATED_ID + uuid.uuid4().hex


def check_options(names: Iterable[str]) -> None:
    if unknown := sorted(set(names) - Options.__annotations__.keys()):
        raise InputError(f"`{unknown[0]}` is not an option.", f"The options are {', '.join(Options.__annotations__)}.")


def name_from(field: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Name | numbers.Integral):
        raise InputError(f"`{field}` is of type {type(value).__name__}.", "Give a string, an integer or a UUID.")
    return str(value).encode(errors="replace").decode() or None


def groups_from(value: object) -> tuple[str, ...]:
    several = value if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]
    return tuple(sorted({name for group in several if (name := name_from("groups", group))}))


def metadata_from(value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"`metadata` is of type {type(value).__name__}.", "Give a mapping of JSON values.")
    return dict(storable(value or {}))


def _readable(given: list[Any]) -> list[Message]:
    try:
        return in_chat_shape(given)
    except DecodeError as error:
        raise InputError(f"The messages cannot be read: {error.cause}.", error.remedy) from None


def _shape(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the answer may call and how it must look, as a replay sends them."""
    tools, wanted = storable(options.get("tools") or None), storable(options.get("response_format") or None)
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise InputError("`tools` is not a list of tools.", 'Give [{"type": "function", "function": {"name": ...}}].')
    if not isinstance(wanted, dict | type | None):
        raise InputError(
            f"`response_format` is of type {type(wanted).__name__}.",
            'Give {"type": "json_schema", "json_schema": {...}}, or a pydantic class.',
        )
    shape = {"tools": chat_tools(tools), "response_format": chat_format(wanted)}
    given = {name: value for name, value in shape.items() if value}
    return given and given | {"api": "chat"}
