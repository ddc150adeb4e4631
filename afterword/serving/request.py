"""What an app asks for, checked once at the edge."""

import numbers
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from afterword.contexts import Scope
from afterword.documents.filters import Where, checked_filter
from afterword.errors import InputError
from afterword.messages import SYSTEM_ROLES, Message, query_of
from afterword.serving.values import plain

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


@dataclass(frozen=True)
class Request:
    id: str
    messages: list[Message]
    scope: Scope
    metadata: Mapping[str, Any]
    where: Where | None = None
    given: Sequence[Any] = ()
    """The app's own messages. `messages` are what is searched with and recorded."""

    @classmethod
    def of(cls, chat: Chat, options: Mapping[str, Any]) -> Self:
        check_options(options)
        names = {key: name_from(key, options.get(key)) for key in ("tenant", "task", "user_id", "session_id")}
        given = _messages(chat)
        return cls(
            name_from("id", options.get("id")) or new_id(),
            plain(given),
            Scope(groups=groups_from(options.get("groups")), **names),
            metadata_from(options.get("metadata")),
            checked_filter(options.get("where")),
            given,
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """Read a record in the native log format, ignoring the fields that do not bear on a prompt."""
        chat = record.get("messages") or record.get("query")
        if chat is None:
            raise InputError("There is neither `query` nor `messages`.", "Give one of them.")
        chat, query = _messages(chat), record.get("query")
        if query and chat[-1].get("role") in ("assistant", *SYSTEM_ROLES) and query != query_of(chat):
            chat += _messages(query)
        if record.get("system") and not any(message.get("role") in SYSTEM_ROLES for message in chat):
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
    return dict(plain(value or {}))


def _messages(chat: object) -> list[Message]:
    if isinstance(chat, str):
        return [{"role": "user", "content": chat}]
    if isinstance(chat, list | tuple) and chat:
        messages = [item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else item for item in chat]
        if all(isinstance(message, Mapping) and _is_content(message.get("content")) for message in messages):
            return [dict(message) for message in messages]
    raise InputError(
        "The query is neither a string nor a list of messages.",
        'Give text, or messages such as [{"role": "user", "content": "..."}].',
    )


def _is_content(content: object) -> bool:
    return content is None or isinstance(content, str | list | tuple)
