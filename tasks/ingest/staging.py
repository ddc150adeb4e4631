"""Hold a batch in temporary tables until it has passed its checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from afterword.core.credentials import without_credentials
from afterword.core.summary import plural
from afterword.core.text import storable, strict_json
from afterword.settings.ingest import ReadOptions
from afterword.sql import sql_step
from afterword.tasks.ingest.normalise import Normaliser
from afterword.tasks.ingest.rows import FIELDS, Fields, Item, Note, Reject
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.warehouse.conversations import STAGED, histories, store
from afterword.tasks.warehouse.redaction import redact
from afterword.tasks.warehouse.scrubbing import COLUMNS, scrub_table
from afterword.tasks.warehouse.statements import Connection, records

_ROWS_SHOWN = 3
_CHUNK_ROWS = 20_000
_CHUNK_CHARACTERS = 32 << 20
_EXTRA_FIELDS = {"interactions": ("aliases", "version", "serving", "turn", "follows", "head", "is_long", "episode")}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("seq", "line", "timestamp"), pl.Int64),
    **dict.fromkeys(("score", "value"), pl.Float64),
    **dict.fromkeys(("trusted", "repeat", "doubtful", "is_long", "episode"), pl.Boolean),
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


@dataclass(frozen=True)
class Staged:
    """What a block of a native table has given in another process."""

    tables: dict[str, pa.Table]
    counts: Counter[str]
    in_order: bool
    notes: list[str]
    stray_scores: list[float]


class Batch:
    """The rows that load together or not at all, and the report on them."""

    def __init__(self, db: Connection, report: FileReport, options: ReadOptions, normaliser: Normaliser) -> None:
        self.db, self.report, self.options, self.normaliser = db, report, options, normaliser
        self.counts: Counter[str] = Counter()
        """Rows staged, by kind."""
        self.rejected = 0
        self.erased: list[Fields] = []
        """Once loaded: where the rows are that `forget` has erased, or that quote one."""
        self.in_order = True
        self._notes: Counter[str] = Counter()
        self._first_noted: dict[str, tuple[str, int]] = {}
        self._rows: defaultdict[str, list[Fields]] = defaultdict(list)
        self._rejects: list[tuple[str, int, str, str]] = []
        self._waiting = self._characters = self._skipped = self._last_seq = 0
        db.execute(sql_step("ingest_begin"))

    def add(self, items: Iterable[Item], *, among_lines: bool = False) -> None:
        """Type and stage rows in Python. With `among_lines` they take their line's place among the fast path's rows."""
        for item in items:
            if isinstance(item, Note):
                self._notes[item.text] += 1
                self._first_noted.setdefault(item.text, (item.record.file, item.record.line))
                self._skipped += item.skipped
                continue
            for typed in [item] if isinstance(item, Reject) else self.normaliser.rows(item):
                record = typed.record
                if isinstance(typed, Reject):
                    reason, raw = (self._storable(without_credentials(text)) for text in (typed.reason, record.raw))
                    self._rejects.append((record.file, record.line, reason, raw))
                    self.rejected += 1
                else:
                    seq = self._sequence_number(record.line) if among_lines else self.counts.total()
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

    def staged(self) -> Staged:
        self.db.execute("set arrow_lossless_conversion = true")  # Arrow has no type of its own for a fingerprint.
        names = (*FIELDS, "conversations", "rejects")
        tables = {name: self.db.sql(f"from staged_{name}").to_arrow_table() for name in names}
        return Staged(tables, self.counts, self.in_order, self.report.notes, self.normaliser.values.stray_scores)

    def include(self, staged: Staged, *, among_lines: bool) -> None:
        """Add a block as if it had been staged here. Rows that are numbered by their lines keep their `seq`."""
        shift = f"replace (seq + {0 if among_lines else self.counts.total()} as seq)"
        for name, table in staged.tables.items():
            if len(table):
                self.db.register("arriving", table)
                self.db.execute(f"insert into staged_{name} select * {shift if name in FIELDS else ''} from arriving")
        self.counts.update(staged.counts)
        self.rejected += len(staged.tables["rejects"])
        self.in_order &= staged.in_order
        self.normaliser.values.stray_scores += staged.stray_scores
        for text in staged.notes:
            self.report.note(text)

    def settle(self, *, dry_run: bool) -> None:
        """Call once all rows are staged. The fingerprints are made by then, so no id depends on what this changes."""
        report = self.report
        report.read, report.rejected, report.skipped = self.counts.total() + self.rejected, self.rejected, self._skipped
        if self.rejected:
            self._note_rejects(dry_run=dry_run)
        for text, place in self._first_noted.items():
            report.note(f"{text} ({plural(self._notes[text], 'time')}, first in {self._where(*place)}).")
        for kind in self.counts.keys() & COLUMNS:
            scrub_table(self.db, f"staged_{kind}", COLUMNS[kind])
        if self.db.execute(sql_step("ingest_names_owners")).fetchall()[0][0]:
            self.db.execute(sql_step("ingest_read_owners"))
        report.preview = self._preview() if dry_run else []

    def _note_rejects(self, *, dry_run: bool) -> None:
        self.db.execute(sql_step("forget_withhold_rejects").replace("{rejects}", "staged_rejects"))
        query = f"select file, line, reason from staged_rejects order by file, line limit {_ROWS_SHOWN}"
        for file, line, reason in self.db.execute(query).fetchall():
            self.report.note(f"Rejected {self._where(file, line)}: {reason}.")
        if not dry_run:
            self.report.note('Rejected rows are kept: afterword sql "select * from rejects"')

    def _where(self, file: str, line: int) -> str:
        return f"line {line}" if file == self.report.file else f"{file}, line {line}"

    def _preview(self) -> list[dict[str, Any]]:
        """The first rows of each kind as they would be stored, without their empty fields."""
        rows = []
        for kind, names in FIELDS.items():
            for row in records(self.db, f"from staged_{kind} order by seq limit {_ROWS_SHOWN}"):
                row |= row.get("feedback") or {}
                if row.get("conversation"):
                    row["messages"] = strict_json(list(histories(self.db, [row], STAGED)[0]))
                shown = {name: row[name] for name in names if row.get(name) not in (None, "")}
                rows.append({"kind": kind, "line": row["line"], **shown})
        return rows

    def _sequence_number(self, line: int) -> int:
        """A line's number is in the high bits of `seq`, since one line may hold several rows."""
        self.in_order = False
        self._last_seq = max(line << 20, self._last_seq + 1)
        return self._last_seq

    def _storable(self, text: str) -> str:
        return storable(redact(text) if self.options.redact else text)

    def _flush(self) -> None:
        for kind, rows in self._rows.items():
            columns = {name: [row.get(name) for row in rows] for name in _ARRIVING[kind]}
            frame = pl.DataFrame(columns, schema=_ARRIVING[kind]).rename({"timestamp": "micros"})
            self.db.register("arriving", frame.with_columns(pl.col("repeat", "doubtful").fill_null(False)))
            self.add_query(kind, "arriving")
        long = (row for row in self._rows.get("interactions", ()) if row.get("is_long"))
        store(
            self.db, STAGED, ((row["seq"], row["thread"], row["last"]) for row in long), self.normaliser.stored_message
        )
        if self._rejects:
            self.db.register("arriving", pl.DataFrame(self._rejects, orient="row"))
            self.db.execute("insert into staged_rejects select * from arriving")
        self._rows.clear()
        self._rejects.clear()
        self._waiting = self._characters = 0
