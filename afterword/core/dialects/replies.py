"""Decode a reply, whole or as a stream of events."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from afterword.core.dialects import anthropic, bedrock, chat, frameworks, gemini, otel, responses, wrappers
from afterword.core.dialects.conversation import is_reply, walk
from afterword.core.dialects.shapes import ReplyPiece, ToolCall
from afterword.core.dialects.text import joined, message_in_repr, reject_cut_json, server_events
from afterword.core.messages import Message, text_of, without_reasoning
from afterword.core.values import (
    Body,
    as_text,
    dig,
    first,
    malformed_as,
    parsed,
    plain,
    present,
    unknown,
    unquoted,
)

# The first reader that knows a body decides.
_REPLIES: tuple[Callable[[Body], ReplyPiece | None], ...] = (
    otel.reply,
    frameworks.llamaindex_reply,
    anthropic.reply,
    responses.reply,
    chat.reply,
    gemini.reply,
    bedrock.reply,
    frameworks.langchain_reply,
    frameworks.pydantic_ai_reply,
    frameworks.vercel_reply,
)
_REASONS = {
    "stop": "stop|endturn|stopsequence|completed?|eos(token)?|finished",
    "tool_calls": "tool(calls?|use)|functioncall",
    "length": r"(model|max)?length|max(output)?tokens?|tokenlimit|\w*contextwindowexceeded|incomplete|errorlimit",
    "content_filter": r"\w*(filter(ed)?|safety|recitation|prohibitedcontent)|blocklist|spii|refusal|sensitive|language"
    "|guardrailintervened|errortoxic|modelarmor",
    "interrupted": r"interrupted|error|failed|(user)?cancell?ed|abort(ed)?|timeout|pauseturn|other|malformed\w+"
    "|unexpectedtoolcall|toomanytoolcalls|insufficientsystemresource|inprogress",
}
_ERROR_KEYS = {"error", "type", "id", "request_id", "user_id", "object", "status", "status_code"}


@dataclass
class Reply:
    text: str | None = None
    """Without reasoning."""
    tool_calls: list[Body] = field(default_factory=list)
    """In the shape of chat completions."""
    finish_reason: str | None = None
    """stop, tool_calls, length, content_filter or interrupted; a word that is none of these stays as it is."""
    id: str | None = None
    model: str | None = None
    created: Any = None
    usage: Body | None = None
    """As the provider names its counts."""
    error: str | None = None
    """The provider's own words, which may quote the request."""
    api: str | None = None
    """chat, responses or anthropic, if it is one of these."""
    echo: Body = field(default_factory=dict)
    """What a Responses reply repeats of its request."""
    bare: bool = False
    """Whether the value was in no dialect, so that `text` is the text or the JSON that was given."""

    @property
    def message(self) -> Message | None:
        """None if nothing was said."""
        said = {"role": "assistant", "content": self.text, **present(tool_calls=self.tool_calls)}
        return said if self.text or self.tool_calls else None


class Stream:
    """Puts a reply together from the events of a stream, or takes it whole."""

    def __init__(self) -> None:
        self.whole = False
        """Whether the reply itself has said that nothing follows."""
        self._facts = Reply()
        self._streamed = False
        self._blocks: dict[Any, list[str]] = {}
        self._muted: set[Any] = set()
        self._calls: list[list[ToolCall]] = []
        self._latest: dict[int, list[ToolCall]] = {}

    def add(self, event: Any) -> None:
        """Raises DecodeError for what is in no dialect, and is then as it was."""
        with malformed_as("the reply is malformed"):
            body = parsed(plain(event))
            if (piece := _piece(body)) is None:
                raise unknown(body, "a reply")
            self.take(piece)

    def take(self, piece: ReplyPiece) -> None:
        text, calls = _last_turn(piece.said)
        if piece.final and (text or calls):
            self._blocks, self._calls = {}, []
        if piece.mutes:
            self._muted.add(piece.block)
        if (text or piece.text) and piece.block not in self._muted - {None}:
            self._blocks.setdefault(piece.block, []).append(text + piece.text)
        self._calls += [[ToolCall.of(call)] for call in calls]
        for place, fragment in enumerate(piece.calls):
            self._fragment(fragment, place if fragment.index is None else fragment.index)
        self._note(piece)

    def reply(self) -> Reply:
        """What has come so far. A stream that has not said why it ended is `interrupted`."""
        facts = self._facts
        calls = [call.in_chat() for call in map(_whole_call, self._calls) if call.name]
        text = without_reasoning(joined(map("".join, self._blocks.values()))) or None
        reason = facts.finish_reason or ("interrupted" if self._streamed and not self.whole else None)
        if facts.error and (text or calls):
            reason = "interrupted"
        reason = "tool_calls" if calls and reason == "stop" else reason
        return replace(facts, text=text, tool_calls=calls, finish_reason=reason)

    def _fragment(self, fragment: ToolCall, index: int) -> None:
        """Some providers number all calls alike, or not at all, so a named call with a new id starts another."""
        known = self._latest.get(index)
        if known is None or (fragment.name and _starts_anew(fragment, known)):
            self._latest[index] = known = []
            self._calls.append(known)
        known.append(fragment)

    def _note(self, piece: ReplyPiece) -> None:
        facts = self._facts
        self._streamed, self.whole = self._streamed or piece.streamed, self.whole or piece.final
        facts.id, facts.model = facts.id or piece.id or None, piece.model or facts.model
        facts.created, facts.api = facts.created or piece.created or None, facts.api or piece.api
        facts.finish_reason = finish_reason(piece.finish_reason) or facts.finish_reason
        facts.error, facts.echo = error_text(piece.error) or facts.error, piece.echo or facts.echo
        if isinstance(piece.usage, dict):
            facts.usage = (facts.usage or {}) | {
                name: count for name, count in piece.usage.items() if count is not None
            }


def decode_reply(value: Any, *, structured: bool = False, traced: bool = False) -> Reply:
    """Take a response, a message, a stream's events or text: as values, as JSON text or as a library's objects.

    JSON in no dialect is the answer itself, and the reply is `bare`. With `structured`, the request asked for JSON, so
    even {"text": ...} is. With `traced`, the value is what an app's function returned, and its answer is looked for
    under names such as `answer`. Raises DecodeError.
    """
    with malformed_as("the reply is malformed"):
        return _decoded(unquoted(plain(value)), structured=structured, traced=traced)


def finish_reason(given: Any) -> str | None:
    """Any provider's word for why a reply ended, in the words of chat completions."""
    if not isinstance(given, str):
        return None
    if given in _REASONS:
        return given
    word = re.sub(r"[^a-z]", "", given.lower()).removeprefix("finishreason")
    if word in ("", "unknown", "unspecified", "none", "null"):
        return None
    return next((name for name, words in _REASONS.items() if re.fullmatch(words, word)), given.lower())


def error_text(error: Any) -> str | None:
    while inner := dig(error, "message") or dig(error, "error") or dig(error, 0):
        error = inner
    return str(error) if error else None


def _decoded(value: Any, *, structured: bool, traced: bool) -> Reply:
    body = (isinstance(value, str) and server_events(value)) or parsed(value)
    # An agent's result may list its messages beside its answer.
    pieces = _pieces(body) if not traced or not dig(body, "messages") else None
    if pieces is None and isinstance(body, dict):
        if traced and (inner := wrappers.answer_in(body)) is not None:
            return _decoded(unquoted(inner), structured=False, traced=True)
        pieces = _wrapped_pieces(body, structured=structured)
    if pieces is None and isinstance(body, list) and len(body) == 1 and dig(body, 0, "reasoning_content"):
        pieces = _wrapped_pieces(body[0], structured=structured)
    if pieces is None:
        return Reply(None if body in (None, [], {}) and not structured else _bare_text(value, structured), bare=True)
    stream = Stream()
    for piece in pieces:
        stream.take(piece)
    return stream.reply()


def _wrapped_pieces(body: Body, *, structured: bool) -> list[ReplyPiece] | None:
    """What a client library returns: a text, or the provider's body, beside facts about it."""
    if structured:
        return None
    if said := wrappers.text_in(body):
        inner = parsed(said.get("content"))
        return (isinstance(inner, dict) and _pieces(inner)) or [_message_piece(said)]
    inner = wrappers.body_in(body)
    return _pieces(inner) if inner else None


def _bare_text(value: Any, structured: bool) -> str | None:
    if not isinstance(value, str | dict | list | int | float | None):
        raise unknown(value, "a reply")
    text = "" if value is None else as_text(value)
    if not structured:
        reject_cut_json(text)
    # LlamaIndex prints a reply with its role.
    return without_reasoning((message_in_repr(text) or {}).get("content", text).removeprefix("assistant: ")) or None


def _pieces(body: Any) -> list[ReplyPiece] | None:
    if not isinstance(body, list):
        if (piece := _piece(body)) and body.get("type") == "AIMessageChunk":
            piece.streamed = False  # Alone, it is the sum of a stream's chunks.
        return [piece] if piece else None
    members = [parsed(member) for member in body if member != "[DONE]"]
    pieces = [_piece(member) for member in members]
    if any(piece and (piece.streamed or piece.error) for piece in pieces) or all(
        dig(one, "candidates") for one in members
    ):
        for piece in filter(None, pieces):
            piece.streamed = True
        return [piece for piece in pieces if piece] or None
    if not is_reply(members):
        return pieces[:1] if all(pieces) else None  # type: ignore[return-value]
    return [_listed_piece(members, pieces)]


def _listed_piece(members: list[Any], pieces: list[ReplyPiece | None]) -> ReplyPiece:
    """Messages are a conversation that ends with the reply, or one reply in several items, or several choices."""
    turns = list(walk(members, "assistant"))
    are_choices = len(turns) == len(members) and all(turn["role"] == "assistant" and turn["content"] for turn in turns)
    if are_choices and not any(dig(member, "type") for member in members):
        return pieces[0] or ReplyPiece(members[0])
    piece = pieces[-1] or ReplyPiece()
    piece.said = members
    return piece


def _piece(body: Any) -> ReplyPiece | None:
    if not isinstance(body, dict):
        return None
    for read in _REPLIES:
        if (piece := read(body)) is not None:
            return piece
    if body.get("type") == "error" and ("message" in body or "error" in body):
        return ReplyPiece(error=body)
    if dig(body, "error", "message") and body.keys() <= _ERROR_KEYS:
        return ReplyPiece(error=body["error"])
    if is_reply(parsed(body.get("messages"))):
        return _listed_piece(messages := parsed(body["messages"]), [_piece(one) for one in messages])
    return _message_piece(body) if is_reply(body) and body.keys() != {"text"} else None


def _message_piece(said: Body) -> ReplyPiece:
    reason = first(said, "finish_reason", "finishReason", "stop_reason") or dig(said, "status")
    return ReplyPiece(said, finish_reason=reason, model=said.get("model"), usage=said.get("usage"))


def _last_turn(said: Any) -> tuple[str, list[Body]]:
    """What the assistant says after the others have spoken."""
    turn: list[Message] = []
    for message in walk(said, "assistant"):
        if message["role"] in ("user", "tool", "system", "developer"):
            turn = []
        else:
            turn.append(message)
    text = "\n".join(filter(None, (text_of(message["content"]) for message in turn)))
    return text, [call for message in turn for call in message.get("tool_calls", ())]


def _starts_anew(fragment: ToolCall, known: list[ToolCall]) -> bool:
    if fragment.id and known[0].id:
        return fragment.id != known[0].id
    return isinstance(parsed(known[0].arguments), dict) and bool(known[0].name)


def _whole_call(fragments: list[ToolCall]) -> ToolCall:
    own_id, name = (next(filter(None, column), None) for column in list(zip(*fragments, strict=True))[:2])
    return ToolCall(own_id, name, "".join(fragment.arguments for fragment in fragments) or "{}")
