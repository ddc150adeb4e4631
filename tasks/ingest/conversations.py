"""Turn calls and whole conversations into interactions, one per assistant turn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from afterword.hashing import digest
from afterword.messages import SYSTEM_ROLES, Message, last_user_turn, reactions_in, system_of, text_of
from afterword.tasks.ingest.dialects import chat_messages
from afterword.tasks.ingest.injected import Examples, example_turns, own_words
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import SIGNALS, Fields, Row, RowError, present


class Conversations:
    """Remembers a batch's conversations, so that history which a later record repeats is counted once."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._sessions: dict[str, str] = {}
        self._open: defaultdict[str, list[str]] = defaultdict(list)
        self._occurrences: Counter[str] = Counter()
        self._seen: set[str] = set()

    def call(self, row: Row) -> Iterator[Row]:
        """One request and its `reply`. Earlier turns in the request are history, not interactions."""
        fields = dict(row.fields)
        messages, reply = own_words(fields.pop("messages")), fields.pop("reply", None)
        keys = _turn_keys([*messages, reply or {"role": "assistant"}], fields)
        replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        follows = keys[replies[-1]] if replies and replies[-1] < len(messages) - 1 else None
        if not fields.get("session_id") and (session := self._sessions.get(follows or "") or fields.get("id")):
            fields["session_id"] = self._sessions[keys[-1]] = session
        shown = example_turns(messages, self._examples)
        del messages[shown.start : shown.stop]
        yield _interaction(row, fields | {"turn": keys[-1], "follows": follows}, messages, reply)

    def transcript(self, row: Row) -> Iterator[Row]:
        """A record's own score, id and nested metadata belong to its last turn."""
        fields = dict(row.fields)
        messages = own_words(chat_messages(fields.pop("messages", None)))
        keys = _turn_keys(messages, fields)
        opening = next((place for place, message in enumerate(messages) if message["role"] == "user"), len(messages))
        places = [place for place in range(opening, len(messages)) if messages[place]["role"] == "assistant"]
        if not places:
            yield Row("interactions", row.fields, row.record)
            return
        ids, session = self._name_turns(fields, [keys[place] for place in places])
        shown = example_turns(messages, self._examples, unless_from=ids[0])
        last = {name: fields.pop(name) for name in (*SIGNALS, "extras") if fields.get(name) is not None}
        fields.setdefault("groups", last.get("extras", {}).get("groups"))
        plain = {key: value for key, value in last.get("extras", {}).items() if not isinstance(value, dict | list)}
        for place, turn_id in zip(places, ids, strict=True):
            if place in shown or (turn_id in self._seen and place != places[-1] and not fields.get("id")):
                continue
            self._seen.add(turn_id)
            turn = fields | {"id": turn_id, "session_id": session, "turn": keys[place], "extras": plain}
            turn |= _reaction(messages[place + 1 :])
            if place == places[-1]:
                turn |= last | present(aliases=[fields["id"]] if fields.get("id") else None)
            elif fields.get("session_id") or not fields.get("id"):
                turn["repeat"] = True
            if not fields.get("id") or fields.get("session_id"):
                turn["follows"] = keys[places[places.index(place) - 1]] if place != places[0] else None
            history = [message for at, message in enumerate(messages[:place]) if at not in shown]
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


def request_fields(messages: Sequence[Message]) -> Fields:
    """The query, the system prompt, and the messages if they hold more than these two."""
    spoken = [message for message in messages if message["role"] not in SYSTEM_ROLES]
    if not messages:
        raise RowError("the request has no messages")
    asked = last_user_turn(messages)
    content = messages[-1 if asked is None else asked].get("content")
    attachments = " ".join(f"[{part['type']}]" for part in content) if isinstance(content, list) else None
    system = system_of(messages)
    simple = len(spoken) == 1 and asked is not None and isinstance(content, str)
    return present(query=text_of(content) or attachments, system=system, messages=None if simple else list(messages))


def _interaction(row: Row, fields: Fields, messages: Sequence[Message], reply: Message | None) -> Row:
    said = reply or {}
    metadata = decoded(fields.get("metadata")) or {}
    if said.get("tool_calls"):
        metadata = {**(metadata if isinstance(metadata, dict) else {}), "tool_calls": said["tool_calls"]}
    made = {"response": text_of(said.get("content")), "metadata": metadata}
    whole = {"messages": list(messages)} if fields.get("query") else {}
    return Row("interactions", request_fields(messages) | whole | present(**fields) | made, row.record)


def _reaction(later: Sequence[Message]) -> Fields:
    said = list(takewhile(lambda message: message["role"] != "assistant", later))
    return present(**reactions_in(said))


def _turn_keys(messages: Sequence[Message], fields: Fields) -> list[str]:
    """Hash the conversation up to each message. System prompts and call ids vary between requests, so they stay out."""
    key, keys = digest(*(str(fields.get(name) or "") for name in ("tenant", "session_id"))), []
    for message in messages:
        if message["role"] not in SYSTEM_ROLES:
            functions = (call["function"] for call in message.get("tool_calls", ()))
            calls = [(function["name"], decoded(function["arguments"])) for function in functions]
            key = digest(key, message["role"], text_of(message.get("content")).strip(), calls)
        keys.append(key)
    return keys
