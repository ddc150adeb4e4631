"""Store each message of a long conversation once. The migration that made `store.conversations` gives the layout."""

import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from afterword.core.hashing import digest
from afterword.core.histories import History, Link, linked
from afterword.core.messages import Message
from afterword.core.text import strict_json
from afterword.sql import sql_step
from afterword.tasks.warehouse.statements import Connection

# Reading a request costs up to the size of its row of `conversations`, so that stays near the longest request's.
_SLACK, _SLACK_CHARACTERS = 4, 1 << 16
_CHARACTERS_AT_ONCE = 32 << 20
_STORED = ("id", "thread", "full", "requests", "parents", "text")
_PLACED = ("row", "conversation", "last_message", "depth", "spans")

Request = tuple[int, str, Link]
"""A number that names an interaction's row, its thread, and its last message."""


@dataclass(frozen=True)
class Tables:
    interactions: str
    conversations: str
    row: str
    """The column that names an interaction's row."""

    def step(self, name: str) -> str:
        text = sql_step(name).replace("{row}", self.row)
        return text.replace("{interactions}", self.interactions).replace("{conversations}", self.conversations)


STORED = Tables("store.interactions", "store.conversations", "rowid")
"""For reading only."""
HOT = Tables("store.hot_interactions", "store.hot_conversations", "rowid")
SLICED = Tables("slice_interactions", "slice_conversations", "rowid")
STAGED = Tables("staged_interactions", "staged_conversations", "seq")


def histories(db: Connection, rows: Sequence[Mapping[str, Any]], tables: Tables = STORED) -> list[History]:
    """The messages of rows that have an interaction's `messages`, `system`, `conversation` and `last_message`.

    There are none where the request was only a system prompt and a query.
    """
    links = _links(db, tables, {row["conversation"] for row in rows} - {None})
    return [
        History(_head(row), links[row["conversation"]][row["last_message"]])
        if row["conversation"]
        else History().extended(_listed(row["messages"]))
        for row in rows
    ]


def head_text(history: History, system: str | None) -> str | None:
    """What the `messages` column holds of a long request: nothing, where `system` says it all."""
    return None if list(history.head) == _plain_head(system) else strict_json(history.head)


def thread_of(history: History, *asker: object) -> str:
    return digest(asker, history.last and history.last.opening.hex())


def store(
    db: Connection, tables: Tables, requests: Iterable[Request], clean: Callable[[Link], str] | None = None
) -> None:
    """Write these requests' messages, as `clean` words them, and point their interactions at them."""
    threads: defaultdict[str, list[tuple[int, Link]]] = defaultdict(list)
    for row, thread, last in requests:
        threads[thread].append((row, last))
    stored, placed = [], []
    for thread, ends in threads.items():
        for page in _pages(ends, clean or (lambda link: link.text)):
            stored.append(
                (page.id, thread, page.is_full, len(page.rows), json.dumps(page.parents), "\n".join(page.texts))
            )
            placed += page.rows
    if stored:
        db.register("new_conversations", pl.DataFrame(stored, schema=_STORED, orient="row"))
        db.register("placed", pl.DataFrame(placed, schema=_PLACED, orient="row"))
        db.execute(tables.step("conversations_store"))
        db.unregister("new_conversations")


def tidy(db: Connection, tables: Tables) -> None:
    """Join the parts of a conversation that were loaded apart, and drop the messages that no interaction has now."""
    if db.execute(f"select exists (from {tables.conversations})").fetchall()[0][0]:
        _rewrite(db, tables, [name for (name,) in db.execute(tables.step("conversations_untidy")).fetchall()], {})


def replace_histories(db: Connection, tables: Tables, changes: Sequence[tuple[Mapping[str, Any], History]]) -> None:
    """Give interactions other messages after their system prompt. Each has its `row` and its `conversation`."""
    whole = [(row["row"], strict_json(list(history))) for row, history in changes if not row["conversation"]]
    if whole:
        db.register("changed", pl.DataFrame(whole, schema=["row", "whole"], orient="row"))
        db.execute(f"update {tables.interactions} set messages = whole from changed where {tables.row} = changed.row")
    ends = {row["row"]: history.last for row, history in changes if row["conversation"] and history.last}
    _rewrite(db, tables, list({row["conversation"] for row, _ in changes} - {None}), ends)


def _rewrite(db: Connection, tables: Tables, names: list[str], ends: Mapping[int, Link]) -> None:
    named = "in (select unnest(?))"
    found = f"select thread, list(id), sum(strlen(text)) from {tables.conversations} where id {named} group by thread"
    using = f"select {tables.row}, conversation, last_message from {tables.interactions} where conversation {named}"
    for threads in _in_batches(db.execute(found, [names]).fetchall() if names else ()):
        links, rows = _links(db, tables, threads), db.execute(using, [list(threads)]).fetchall()
        requests = [(row, threads[name], ends.get(row) or links[name][place]) for row, name, place in rows]
        # Blanked first, since the file keeps a deleted row's text until all the rows around it have gone too.
        for action in (
            f"update {tables.conversations} set text = '', parents = ''",
            f"delete from {tables.conversations}",
        ):
            db.execute(f"{action} where id {named}", [list(threads)])
        store(db, tables, requests)


def _in_batches(threads: Iterable[tuple[str, list[str], int]]) -> Iterator[dict[str, str]]:
    batch: dict[str, str] = {}
    size = 0
    for thread, names, characters in threads:
        batch |= dict.fromkeys(names, thread)
        if (size := size + characters) > _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _links(db: Connection, tables: Tables, names: Iterable[str]) -> dict[str, list[Link]]:
    found: dict[str, list[Link]] = {}
    if names := list(names):
        query = f"select id, parents, text from {tables.conversations} where id in (select unnest(?))"
        for name, parents, text in db.execute(query, [names]).fetchall():
            links = found[name] = []
            for parent, line in zip(json.loads(parents), text.split("\n"), strict=True):
                links.append(linked(None if parent is None else links[parent], line))
    return found


def _head(row: Mapping[str, Any]) -> list[Message]:
    return _plain_head(row["system"]) if row["messages"] is None else _listed(row["messages"])


def _plain_head(system: str | None) -> list[Message]:
    return [{"role": "system", "content": system}] if system else []


def _listed(messages: str | None) -> list[Message]:
    listed = json.loads(messages or "null")
    return [message for message in listed if isinstance(message, dict)] if isinstance(listed, list) else []


class _Page:
    """A row of `conversations` in the making."""

    def __init__(self, clean: Callable[[Link], str]) -> None:
        self.id = uuid.uuid4().hex
        self.texts: list[str] = []
        self.parents: list[int | None] = []
        self.rows: list[tuple[int, str, int, int, str]] = []
        self._clean = clean
        self._size = self._longest = 0
        self._places: dict[bytes, tuple[int, tuple[tuple[int, int], ...]]] = {}

    @property
    def is_full(self) -> bool:
        return self._size > _SLACK * self._longest + _SLACK_CHARACTERS

    def add(self, row: int, last: Link) -> None:
        for link in last.beyond(self._places):
            self._append(link)
        place, spans = self._places[last.key]
        self._longest = max(self._longest, sum(length for _, length in spans))
        self.rows.append((row, self.id, place, last.depth, json.dumps(spans)))

    def _append(self, link: Link) -> None:
        text = self._clean(link)
        parent, spans = self._places[link.parent.key] if link.parent else (None, ())
        if parent == len(self.texts) - 1:
            spans = (*spans[:-1], (spans[-1][0], spans[-1][1] + 1 + len(text)))
        else:
            spans = (*spans, (self._size + 1, len(text)))
        self._places[link.key] = len(self.texts), spans
        self.texts.append(text)
        self.parents.append(parent)
        self._size += len(text) + 1


def _pages(ends: Sequence[tuple[int, Link]], clean: Callable[[Link], str]) -> Iterator[_Page]:
    page = _Page(clean)
    for row, last in _busiest_branch_first(ends):
        if page.is_full:
            yield page
            page = _Page(clean)
        page.add(row, last)
    yield page


def _busiest_branch_first(ends: Sequence[tuple[int, Link]]) -> Iterator[tuple[int, Link]]:
    """In this order a request's text is broken only at a lesser branch, so it has few spans however it forked."""
    links: dict[bytes, Link] = {}
    rows, weights = defaultdict(list), Counter[bytes]()
    for row, last in ends:
        links.update({link.key: link for link in last.beyond(links)})
        rows[last.key].append(row)
        weights[last.key] += 1
    children = defaultdict(list)
    for link in sorted(links.values(), key=lambda link: -link.depth):
        above = link.parent.key if link.parent else b""
        weights[above] += weights[link.key]
        children[above].append(link)
    waiting = children[b""]
    while waiting:
        link = waiting.pop()
        yield from ((row, link) for row in rows[link.key])
        waiting += sorted(children[link.key], key=lambda child: weights[child.key])
