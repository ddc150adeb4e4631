"""Turn calls and whole conversations into interactions, one per assistant turn.

The contexts that the composer had added to a request are taken out, so that they are not learned again.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from afterword.core.hashing import digest, text_hash
from afterword.core.histories import History, Link
from afterword.core.messages import SYSTEM_ROLES, Message, reactions_in, text_of
from afterword.core.values import present
from afterword.retrieval.composer import ELSEWHERE, inert
from afterword.tasks.ingest.files.json_records import decoded
from afterword.tasks.ingest.formats.calls import chat_messages
from afterword.tasks.ingest.rows import SIGNALS, Fields, Row, RowError
from afterword.tasks.warehouse.statements import Connection
from afterword.tasks.warehouse.tombstones import tombstones

MAX_MESSAGES = 100_000
Examples = Mapping[str, Sequence[str]]
"""The sources of each learned or erased example, by the hash of its query and answer as a prompt shows them."""

_LEADING = re.compile(
    rf"\A(?:<examples>\n{re.escape(ELSEWHERE)}\n.*?</answer>\n</examples>(?:\n\n?|\Z))?"
    r'(?:<sources>\n<source n="1".*?</source>\n</sources>(?:\n\n?|\Z))?',
    re.DOTALL,
)
_TRAILING = (
    ("<examples>\n<query>", "</answer>\n</examples>"),
    ("<guidance>\n", "\n</guidance>"),
    ('<sources>\n<source n="1"', "</source>\n</sources>"),
    (f"<examples>\n{ELSEWHERE}\n", "</answer>\n</examples>"),
)


class Conversations:
    """Remembers a batch's conversations, so that history which a later record repeats is counted once."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._sessions: dict[str, str] = {}
        self._open: defaultdict[str, list[str]] = defaultdict(list)
        self._occurrences: Counter[str] = Counter()
        self._seen: set[str] = set()
        self._continued: dict[str | None, tuple[Link | None, str | None]] = {}

    def call(self, row: Row) -> Iterator[Row]:
        """One request and its `reply`. Earlier turns in the request are history, not interactions.

        Where the provider holds the history, a call `continues` the one that was given that name as `continued_as`.
        """
        fields = dict(row.fields)
        messages, reply = own_words(within_limit(fields.pop("messages"))), fields.pop("reply", None)
        earlier, start = self._continued.get(fields.pop("continues", None), (None, None))
        keys = _turn_keys([*messages, reply or {"role": "assistant"}], fields, start)
        replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        follows = keys[replies[-1]] if replies and replies[-1] < len(messages) - 1 else None if replies else start
        if not fields.get("session_id") and (session := self._sessions.get(follows or "") or fields.get("id")):
            fields["session_id"] = self._sessions[keys[-1]] = session
        if earlier is None:
            shown = _example_turns(messages, self._examples)
            del messages[shown.start : shown.stop]
            history = History().extended(messages)
        else:
            head = [message for message in messages if message["role"] in SYSTEM_ROLES]
            history = History(head, earlier).extended(m for m in messages if m["role"] not in SYSTEM_ROLES)
        if name := fields.pop("continued_as", None):
            self._continued[name] = (history.extended([reply]).last, keys[-1]) if reply else (history.last, None)
        yield _interaction(row, fields | {"turn": keys[-1], "follows": follows}, history, reply)

    def transcript(self, row: Row) -> Iterator[Row]:
        """A record's own score is its episode's, and its id and nested metadata are its last turn's.

        A turn of weight 0 is only history.
        """
        fields = dict(row.fields)
        weighed = own_words(within_limit(chat_messages(fields.pop("messages", None))))
        messages = [{name: value for name, value in message.items() if name != "weight"} for message in weighed]
        keys = _turn_keys(messages, fields)
        opening = next((place for place, message in enumerate(messages) if message["role"] == "user"), len(messages))
        places = [place for place in range(opening, len(messages)) if messages[place]["role"] == "assistant"]
        if not places:
            yield Row("interactions", row.fields, row.record)
            return
        if not (counted := [place for place in places if weighed[place].get("weight") != 0]):
            raise RowError("each of its answers has the weight 0")
        ids, session = self._name_turns(fields, [keys[place] for place in places])
        shown = _example_turns(messages, self._examples, unless_from=ids[0])
        last = {name: fields.pop(name) for name in (*SIGNALS, "extras") if fields.get(name) is not None}
        fields.setdefault("groups", last.get("extras", {}).get("groups"))
        plain = {key: value for key, value in last.get("extras", {}).items() if not isinstance(value, dict | list)}
        history = History()
        for before, place, after, turn_id in zip([None, *places], places, [*places[1:], None], ids, strict=False):
            history = history.extended(messages[at] for at in range(before or 0, place) if at not in shown)
            is_last = place == counted[-1]
            repeated = turn_id in self._seen and not is_last and not fields.get("id")
            if place in shown or repeated or weighed[place].get("weight") == 0:
                continue
            self._seen.add(turn_id)
            turn = fields | {"id": turn_id, "session_id": session, "turn": keys[place], "extras": plain}
            turn |= present(**reactions_in(messages[place + 1 : after]))
            if is_last:
                turn |= (
                    last | {"episode": len(counted) > 1} | present(aliases=[fields["id"]] if fields.get("id") else None)
                )
            elif fields.get("session_id") or not fields.get("id"):
                turn["repeat"] = True
            if before and (not fields.get("id") or fields.get("session_id")):
                turn["follows"] = keys[before]
            yield _interaction(row, turn, history, messages[place])

    def _name_turns(self, fields: Fields, keys: Sequence[str]) -> tuple[list[str], str]:
        """Without a session or an id, a record continues an earlier one whose whole text it begins with."""
        session = fields.get("session_id")
        if not session and fields.get("id"):
            return [f"{fields['id']}:{number}" for number in range(1, len(keys) + 1)], str(fields["id"])
        if not session:
            earlier = next((self._open[key] for key in reversed(keys[:-1]) if self._open.get(key)), None)
            self._occurrences[keys[-1]] += not earlier
            stamp = str(fields.get("timestamp"))
            session = earlier.pop() if earlier else digest(keys[-1], stamp, self._occurrences[keys[-1]], length=16)
            self._open[keys[-1]].append(session)
        return [digest(str(session), key) for key in keys], str(session)


def within_limit(messages: list[Message]) -> list[Message]:
    if len(messages) > MAX_MESSAGES:
        raise RowError(f"it has {len(messages):,} messages, and the limit is {MAX_MESSAGES:,}; split the conversation")
    return messages


def request_fields(messages: Sequence[Message]) -> Fields:
    """The query, the system prompt, and the messages if they hold more than these two."""
    if not messages:
        raise RowError("the request has no messages")
    history = messages if isinstance(messages, History) else History().extended(messages)
    asked = history.last and history.last.question
    content = (asked or history[-1]).get("content")
    attachments = " ".join(f"[{part['type']}]" for part in content) if isinstance(content, list) else None
    one_turn = not history.is_long and sum(message["role"] not in SYSTEM_ROLES for message in history) == 1
    simple = one_turn and asked is not None and isinstance(content, str)
    return present(query=text_of(content) or attachments, system=history.system) | (
        {} if simple else {"messages": messages}
    )


def _interaction(row: Row, fields: Fields, messages: History, reply: Message | None) -> Row:
    said = reply or {}
    metadata = decoded(fields.get("metadata")) or {}
    if said.get("tool_calls"):
        metadata = {**(metadata if isinstance(metadata, dict) else {}), "tool_calls": said["tool_calls"]}
    made = {"response": text_of(said.get("content")), "metadata": metadata}
    whole = {"messages": messages} if fields.get("query") else {}
    return Row("interactions", request_fields(messages) | whole | present(**fields) | made, row.record)


def _turn_keys(messages: Sequence[Message], fields: Fields, start: str | None = None) -> list[str]:
    """Hash the conversation up to each message. System prompts and call ids vary between requests, so they stay out."""
    key, keys = start or digest(*(str(fields.get(name) or "") for name in ("tenant", "session_id"))), []
    for message in messages:
        if message["role"] not in SYSTEM_ROLES:
            functions = (call["function"] for call in message.get("tool_calls", ()))
            calls = [(function["name"], decoded(function["arguments"])) for function in functions]
            key = digest(key, message["role"], text_of(message.get("content")).strip(), calls)
        keys.append(key)
    return keys


def learned_examples(db: Connection) -> Examples:
    rows = db.execute("select text, response, sources from store.contexts where kind = 'example'").fetchall()
    learned = {text_hash(inert(text), inert(response or "")): sources for text, response, sources in rows}
    return dict.fromkeys(tombstones(db, "example"), ()) | learned


def without_blocks(text: str) -> str:
    text = _LEADING.sub("", text)
    for opening, closing in _TRAILING:
        before, found, _ = text.rpartition(opening)
        if found and text.endswith(closing) and before[-1:] in ("", "\n"):
            text = before.removesuffix("\n").removesuffix("\n")
    return text


def own_words(messages: Sequence[Message]) -> list[Message]:
    """Remove the blocks from a request's messages, and a message that held nothing else."""
    kept = []
    for message in messages:
        content = message.get("content")
        if message["role"] != "assistant" and isinstance(content, str):
            message = {**message, "content": without_blocks(content)}
        elif isinstance(content, list):
            parts = [part for part in content if "text" not in part or without_blocks(part["text"])]
            message = {**message, "content": parts}
        if message.get("content") or message["role"] == "tool" or not (content or message["role"] in SYSTEM_ROLES):
            kept.append(message)
    return kept


def _example_turns(messages: Sequence[Message], examples: Examples, *, unless_from: str = "") -> range:
    """The places of the opening exchanges that are learned examples, each followed by another user message."""
    start = end = next((place for place, m in enumerate(messages) if m["role"] not in SYSTEM_ROLES), 0)
    while examples and [message["role"] for message in messages[end : end + 3]] == ["user", "assistant", "user"]:
        sources = examples.get(text_hash(text_of(messages[end]["content"]), text_of(messages[end + 1]["content"])))
        if sources is None or unless_from in sources:
            break
        end += 2
    return range(start, end)
