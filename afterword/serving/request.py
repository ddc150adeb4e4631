"""What an app asks for, checked once at the edge."""

import numbers
import re
import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from afterword.core.contexts import Scope
from afterword.core.errors import InputError
from afterword.core.formats import ResponseFormat, requested_format
from afterword.core.messages import SYSTEM_ROLES, Message, query_of
from afterword.retrieval.retries import Failure
from afterword.serving.messages import (
    Dialect,
    dialect_of,
    in_chat_shape,
    is_plain_chat,
    own_messages,
    role_of,
    storable,
)

GENERATED_ID = "aw_"

Chat = str | Sequence[Any]
Name = str | int | uuid.UUID

_BLANKS = {"", "NULL", "null", "\\N", "N/A", "n/a", "#N/A", "NaN", "nan", "-"}
_TENANT = re.compile(r"\s*(metadata[._])?tenant([ _-]?id)?\s*", re.IGNORECASE)
_GROUPS = re.compile(r"\s*(metadata[._])?groups\s*", re.IGNORECASE)


class Options(TypedDict, total=False):
    """The keywords of `compose`."""

    id: Name | None
    tenant: Name | None
    groups: Iterable[Name] | None
    task: str | None
    user_id: Name | None
    session_id: Name | None
    metadata: Mapping[str, Any] | None
    where: Mapping[str, Any] | None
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
    where: Mapping[str, Any] | None = None
    given: Sequence[Any] = ()
    """The app's own messages, which are sent."""
    dialect: Dialect = "chat"
    response_format: ResponseFormat | None = None
    failure: Failure | None = None
    """The draft before, where this is a retry."""

    @classmethod
    def of(cls, chat: Chat, options: Mapping[str, Any]) -> Self:
        if options.get("api") is None and isinstance(chat, str):
            return cls.decoded(own_messages(chat), options)
        if options.get("api") is None and is_plain_chat(chat):
            return cls.decoded([dict(message) for message in chat], options)
        given = own_messages(chat)
        messages = given if isinstance(chat, str) else in_chat_shape(given)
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
            _filter(options.get("where")),
            messages,
            response_format=requested_format(metadata),
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """Read a record in the native log format, ignoring the fields that do not bear on a prompt."""
        chat = record.get("messages") or record.get("query")
        if chat is None:
            raise InputError("There is neither `query` nor `messages`.", "Give one of them.")
        chat, query = own_messages(chat), record.get("query")
        if query and role_of(chat[-1]) in ("assistant", *SYSTEM_ROLES) and query != query_of(in_chat_shape(chat)):
            chat += own_messages(query)
        if record.get("system") and not any(role_of(message) in SYSTEM_ROLES for message in chat):
            chat.insert(0, {"role": "system", "content": record["system"]})
        own = {key: record[key] for key in Options.__annotations__ if record.get(key) is not None}
        return cls.of(chat, {**defaults, **own})


def new_id() -> str:
    return GENERATED_ID + secrets.token_hex(16)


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
    return dict(storable(value)) if value else {}


def _filter(where: Any) -> Mapping[str, Any] | None:
    if where is None:
        return None
    from afterword.retrieval.documents.filters import checked_filter

    return checked_filter(where)


def _shape(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the answer may call and how it must look, as a replay sends them."""
    tools, wanted = storable(options.get("tools") or None), storable(options.get("response_format") or None)
    if tools is None and wanted is None:
        return {}
    from afterword.core.dialects import chat_format, chat_tools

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


def tenant_in(metadata: Mapping[str, Any]) -> str | None:
    """As `store.tenant_in` does in SQL."""
    names = (cell.get("id", cell) if isinstance(cell, Mapping) else cell for cell in _cells(metadata, _TENANT))
    return next((text for name in names if (text := str(name).strip()) not in _BLANKS), None)


def groups_in(metadata: Mapping[str, Any]) -> list[str]:
    """As `store.groups_in` does in SQL."""
    return sorted({name for cell in _cells(metadata, _GROUPS) for name in _names(cell)} - _BLANKS)


def _names(cell: object) -> list[str]:
    if isinstance(cell, list | tuple | set | frozenset):
        return [str(name).strip() for name in cell if name is not None]
    return [name.strip(" \t\r[]{}\"'") for name in re.split(r"[,;|\n]", str(cell))]


def _cells(metadata: Mapping[str, Any], name: re.Pattern[str]) -> Iterator[Any]:
    inner = metadata.get("metadata")
    for cells in (metadata, inner if isinstance(inner, Mapping) else {}):
        yield from (cell for key, cell in cells.items() if cell is not None and name.fullmatch(str(key)))
