"""Hashes of what `forget` has erased. They keep its words out of rows that quote them, which no id gives away."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from itertools import takewhile
from typing import Any, Literal

import polars as pl

from afterword.core.hashing import text_hash
from afterword.core.histories import History, Link
from afterword.core.messages import text_of
from afterword.tasks.warehouse.conversations import Tables, histories, replace_histories
from afterword.tasks.warehouse.statements import Connection, records

FORGOTTEN = "[forgotten]"

Kind = Literal["query", "turn", "example", "rejected instruction"]
IsErased = Callable[[str, Set[str]], bool]
"""Takes a query, and all that was said from there to the next."""


def add_tombstones(db: Connection, kind: Kind, hashes: Iterable[str]) -> None:
    db.register("new_tombstones", pl.DataFrame({"hash": list(hashes)}, schema={"hash": pl.String}))
    db.execute("insert into store.tombstones select ?, hash from new_tombstones except from store.tombstones", [kind])


def tombstones(db: Connection, kind: Kind) -> set[str]:
    return {value for (value,) in db.execute("select hash from store.tombstones where kind = ?", [kind]).fetchall()}


def blank_erased_turns(db: Connection, tables: Tables) -> list[int]:
    """Return the rows that quoted one."""
    if not (turns := tombstones(db, "turn")):
        return []
    rows = records(db, tables.step("ingest_quoting_forgotten"))
    changes = without_turns(db, tables, rows, partial(_has_tombstone, turns))
    replace_histories(db, tables, changes)
    return [row["row"] for row, _ in changes]


def _has_tombstone(turns: Set[str], tenant: str, query: str, replies: Set[str]) -> bool:
    """An example that has no tenant is served in all."""
    return any(text_hash(where, query, reply) in turns for where in (tenant, "") for reply in replies - {""} or {""})


def without_turns(
    db: Connection, tables: Tables, rows: list[dict[str, Any]], is_erased: Callable[[str, str, Set[str]], bool]
) -> list[tuple[Mapping[str, Any], History]]:
    """The rows that quote an erased turn, each with its history blanked. `is_erased` first takes a row's `scope`."""
    blanked: defaultdict[str, dict[bytes, Link]] = defaultdict(dict)
    changes: list[tuple[Mapping[str, Any], History]] = []
    for row, history in zip(rows, histories(db, rows, tables), strict=True):
        if history.last:
            last = _blanked(history.last, partial(is_erased, row["scope"]), blanked[row["scope"]])
            changes += [(row, History(history.head, last))] * (last.key != history.last.key)
    return changes


def _blanked(last: Link, is_erased: IsErased, done: dict[bytes, Link]) -> Link:
    """A turn goes, with its tool calls, once the next query shows where it ends."""
    for link in last.beyond(done):
        parent = done[link.parent.key] if link.parent else None
        if parent and parent.question and link.message.get("role") == "user":
            replies = list(takewhile(lambda said: said.message.get("role") != "user", parent.lineage()))
            asked = (replies[-1].parent if replies else None) or parent
            if is_erased(_words(asked), set(map(_words, replies))):
                query = Link(asked.parent, {"role": "user", "content": FORGOTTEN})
                parent = Link(query, {"role": "assistant", "content": FORGOTTEN})
        done[link.key] = link if parent is link.parent else Link(parent, link.message, link.text)
    return done[last.key]


def _words(link: Link) -> str:
    return text_of(link.message.get("content"))
