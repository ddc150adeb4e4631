"""Write a long conversation's messages once for each reader of a stream of events, and read them back.

The events of such a conversation name its `thread`. The first has all its `messages`. A later one has only the system
prompt there, and the messages that were `added` to those which end in the key `after`.
"""

from dataclasses import dataclass
from itertools import takewhile

from afterword.core.hashing import digest
from afterword.core.histories import SHORT, History, Link
from afterword.core.text import strict_json
from afterword.serving.events import Event, encoded

_MOST_KEYS = 300_000


class UnknownHistoryError(LookupError):
    """An event continues one that its reader has not seen."""


@dataclass(frozen=True)
class Entry:
    """An event on its way. It holds no object that the app could still change."""

    line: bytes
    """The event, without its messages if it has a thread."""
    thread: str = ""
    head: tuple[str, ...] = ()
    last: Link | None = None

    @classmethod
    def of(cls, event: Event, known: dict[bytes, Link]) -> "Entry":
        messages = event.get("messages") or ()
        if len(messages) <= SHORT:
            return cls(encoded(event))
        history = messages if isinstance(messages, History) else History().extended(messages, known)
        if not (history.is_long and history.last):
            return cls(encoded(event | {"messages": list(history)}))
        asker = [event.get(name) for name in ("tenant", "user_id", "session_id")]
        line = encoded({name: value for name, value in event.items() if name != "messages"})
        thread = digest(asker, history.last.opening.hex(), length=16)
        return cls(line, thread, tuple(map(strict_json, history.head)), history.last)


class ThreadWriter:
    """Knows which messages one reader has been given."""

    def __init__(self) -> None:
        self._given: set[tuple[str, bytes]] = set()

    def line(self, entry: Entry) -> bytes:
        if not entry.last:
            return entry.line
        new = self._new(entry)
        texts, base = [link.text for link in reversed(new)], new[-1].parent if new else entry.last
        fields = f',"thread":"{entry.thread}","messages":[{",".join([*entry.head, *([] if base else texts)])}]'
        if base:
            fields += f',"after":"{base.key.hex()}","added":[{",".join(texts)}]'
        return entry.line[:-2] + fields.encode() + b"}\n"

    def wrote(self, entry: Entry) -> None:
        if len(self._given) > _MOST_KEYS:
            self._given.clear()
        self._given.update([(entry.thread, link.key) for link in self._new(entry)])

    def _new(self, entry: Entry) -> list[Link]:
        lineage = entry.last.lineage() if entry.last else ()
        return list(takewhile(lambda link: (entry.thread, link.key) not in self._given, lineage))


class ThreadReader:
    def __init__(self) -> None:
        self._links: dict[bytes, Link] = {}

    def whole(self, event: Event) -> Event:
        """The event, with all its messages as a History if it has a thread."""
        if "thread" not in event:
            return event
        messages, added = event.get("messages"), event.get("added", [])
        if not all(type(part) is list and all(type(said) is dict for said in part) for part in (messages, added)):
            raise ValueError("its messages are not a list of objects")
        history = History().extended(event["messages"], self._links)
        if "after" in event:
            if not (base := self._links.get(bytes.fromhex(str(event["after"])))):
                raise UnknownHistoryError
            history = History(history.head, base).extended(added, self._links)
        rest = {name: value for name, value in event.items() if name not in ("thread", "after", "added")}
        return rest | {"messages": history}


def thread_mark(thread: object) -> bytes:
    """What every line of the thread contains."""
    return encoded({"thread": thread})[1:-2]
