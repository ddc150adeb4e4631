"""Hold a batch in temporary tables until it has passed its checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from afterword.core.credentials import without_credentials
from afterword.core.privacy import redact
from afterword.core.text import storable
from afterword.sql import sql_step
from afterword.tasks.ingest.native import Normaliser
from afterword.tasks.ingest.rows import FIELDS, Fields, Item, Note, Reject
from afterword.tasks.warehouse.connection import Connection
from afterword.tasks.warehouse.conversations import STAGED, store
from afterword.tasks.warehouse.scrubbing import COLUMNS, scrub_table

_CHUNK_ROWS = 20_000
_CHUNK_CHARACTERS = 32 << 20
_EXTRA_FIELDS = {"interactions": ("aliases", "version", "serving", "turn", "follows", "head", "is_long")}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("seq", "line", "timestamp"), pl.Int64),
    **dict.fromkeys(("score", "value"), pl.Float64),
    **dict.fromkeys(("trusted", "repeat", "doubtful", "is_long"), pl.Boolean),
    "aliases": pl.List(pl.String),
}
_ARRIVING = {
    kind: {
        name: _TYPES.get(name, pl.String)
        for name in ("seq", "file", "line", "repeat", "doubtful", "extras", *names, *_EXTRA_FIELDS.get(kind, ()))
    }
    for kind, names in FIELDS.items()
}
_ARRIVING["documents"]["groups"] = pl.List(pl.String)


class Staging:
    def __init__(self, db: Connection, normaliser: Normaliser, *, redacting: bool) -> None:
        self.db = db
        self.counts: Counter[str] = Counter()
        """Rows staged, by kind."""
        self.rejected = self.skipped = 0
        self.notes: Counter[str] = Counter()
        self.noted: dict[str, tuple[str, int]] = {}
        """Where each note first arose."""
        self.erased: list[Fields] = []
        """Once loaded: where the rows are that `forget` has erased, or that quote one."""
        self.in_order = True
        self._normaliser, self._redacting = normaliser, redacting
        self._rows: defaultdict[str, list[Fields]] = defaultdict(list)
        self._rejects: list[tuple[str, int, str, str]] = []
        self._waiting = self._characters = 0
        db.execute(sql_step("ingest_begin"))

    def add(self, items: Iterable[Item], *, among_lines: bool = False) -> None:
        """Type and stage rows in Python. With `among_lines` they take their line's place among the fast path's rows."""
        for item in items:
            if isinstance(item, Note):
                self.notes[item.text] += 1
                self.noted.setdefault(item.text, (item.record.file, item.record.line))
                self.skipped += item.skipped
                continue
            for typed in [item] if isinstance(item, Reject) else self._normaliser.rows(item):
                record = typed.record
                if isinstance(typed, Reject):
                    reason, raw = (self._storable(without_credentials(text)) for text in (typed.reason, record.raw))
                    self._rejects.append((record.file, record.line, reason, raw))
                    self.rejected += 1
                else:
                    seq = self._place(record.line) if among_lines else self.counts.total()
                    self.counts[typed.kind] += 1
                    self._rows[typed.kind].append(typed.fields | {"seq": seq, "file": record.file, "line": record.line})
                self._waiting += 1
                self._characters += len(record.text or "")
            if self._waiting >= _CHUNK_ROWS or self._characters >= _CHUNK_CHARACTERS:
                self._flush()
        self._flush()

    def add_query(self, kind: str, query: str, parameters: Mapping[str, Any] | None = None) -> int:
        """Stage the rows of a query or table that has the columns of `_ARRIVING`, the time as `micros`."""
        [(count,)] = self.db.execute(
            sql_step(f"ingest_stage_{kind}").replace("{arriving}", query), parameters
        ).fetchall()
        return int(count)

    def settle(self) -> None:
        """Call once all rows are staged. The fingerprints are made by then, so no id depends on what this changes."""
        for kind in self.counts.keys() & COLUMNS:
            scrub_table(self.db, f"staged_{kind}", COLUMNS[kind])
        if self.db.execute(sql_step("ingest_names_owners")).fetchall()[0][0]:
            self.db.execute(sql_step("ingest_read_owners"))

    def _place(self, line: int) -> int:
        """A line's number is in the high bits of `seq`, since one line may hold several rows."""
        self.in_order = False
        return (line << 20) + self.counts.total() % (1 << 20)

    def _storable(self, text: str) -> str:
        return storable(redact(text) if self._redacting else text)

    def _flush(self) -> None:
        for kind, rows in self._rows.items():
            columns = {name: [row.get(name) for row in rows] for name in _ARRIVING[kind]}
            frame = pl.DataFrame(columns, schema=_ARRIVING[kind]).rename({"timestamp": "micros"})
            self.db.register("arriving", frame.with_columns(pl.col("repeat", "doubtful").fill_null(False)))
            self.add_query(kind, "arriving")
        long = (row for row in self._rows.get("interactions", ()) if row.get("is_long"))
        store(
            self.db, STAGED, ((row["seq"], row["thread"], row["last"]) for row in long), self._normaliser.stored_message
        )
        if self._rejects:
            self.db.register("arriving", pl.DataFrame(self._rejects, orient="row"))
            self.db.execute("insert into staged_rejects select * from arriving")
        self._rows.clear()
        self._rejects.clear()
        self._waiting = self._characters = 0
