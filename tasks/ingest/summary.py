"""What an ingest reports."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from afterword.core.summary import plural
from afterword.core.text import one_line

_COUNTS = ("read", "loaded", "duplicates", "rejected", "held")
_FILES_SHOWN = 20
_NOTES_KEPT = 20
_WIDTH = 100


@dataclass
class FileReport:
    """One batch. Always `read` = `loaded` + `duplicates` + `rejected` + `held`."""

    file: str
    format: str | None = None
    read: int = 0
    loaded: int = 0
    duplicates: int = 0
    rejected: int = 0
    held: int = 0
    """Readable rows of a batch that was stopped. They stay in their file."""
    skipped: int = 0
    """Records with nothing to load, such as spans that are no model call. They are not among the rows read."""
    replaced: int = 0
    """How many of the loaded rows are new versions of earlier ones."""
    kinds: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    empty: bool = False
    """Whether the file was read, and holds neither rows nor rejects."""
    columns: dict[str, str] = field(default_factory=dict)
    """Fields that were read from a column of another name."""
    preview: list[dict[str, Any]] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _NOTES_KEPT:
            self.notes.append(text)

    def include(self, part: "FileReport") -> None:
        for name in (*_COUNTS, "replaced", "skipped"):
            setattr(self, name, getattr(self, name) + getattr(part, name))
        self.kinds = dict(Counter(self.kinds) + Counter(part.kinds))
        self.error, self.empty, self.preview = part.error, part.empty, part.preview
        for note in part.notes:
            self.note(note)

    def lines(self) -> Iterator[str]:
        if self.read:
            kinds = ", ".join(
                plural(count, kind.removesuffix("s").replace("kpi", "KPI value")) for kind, count in self.kinds.items()
            )
            yield f"{self.file} ({self.format}{': ' + kinds if kinds else ''}): {_equation(self)}"
        elif self.columns or self.notes:
            yield f"{self.file}:"
        if self.columns:
            yield "  Columns: " + ", ".join(f"{name} from {column}" for name, column in self.columns.items()) + "."
        yield from (f"  {note}" for note in self.notes)
        for row in self.preview:
            yield f"  Line {row['line']}, as {row['kind']}:"
            shown = (name for name in row if name not in ("line", "kind"))
            yield from (f"    {name}: {one_line(str(row[name]), _WIDTH)}" for name in shown)


@dataclass
class SourceReport:
    name: str
    status: str
    """fresh, stale or failed"""
    message: str | None = None


@dataclass
class IngestSummary:
    files: list[FileReport] = field(default_factory=list)
    sources: list[SourceReport] = field(default_factory=list)
    dry_run: bool = False
    read: int = field(init=False)
    loaded: int = field(init=False)
    duplicates: int = field(init=False)
    rejected: int = field(init=False)
    held: int = field(init=False)
    errors: list[str] = field(init=False)
    """Why batches were stopped or sources failed, each with its remedy. The other batches have loaded."""

    def __post_init__(self) -> None:
        for name in _COUNTS:
            setattr(self, name, sum(getattr(report, name) for report in self.files))
        self.errors = [report.error for report in self.files if report.error]
        self.errors += [s.message for s in self.sources if s.status == "failed" and s.message]

    @property
    def error(self) -> str | None:
        return "\n".join(self.errors) or None

    def __add__(self, other: "IngestSummary") -> "IngestSummary":
        return IngestSummary(self.files + other.files, self.sources + other.sources, self.dry_run)

    def lines(self) -> Iterator[str]:
        shown = (
            sorted(self.files, key=lambda report: not report.notes) if len(self.files) > _FILES_SHOWN else self.files
        )
        for report in shown[:_FILES_SHOWN]:
            yield from report.lines()
        if len(self.files) > _FILES_SHOWN:
            yield f"And {plural(len(self.files) - _FILES_SHOWN, 'more file')}; --json lists them all."
        if len(self.files) > 1:
            yield f"In all: {_equation(self)}"
        yield from (source.message for source in self.sources if source.status == "stale" and source.message)
        if self.dry_run:
            yield "This was a dry run: nothing was written."


def batch_name(files: Sequence[str]) -> str:
    return files[0] + (f" and {plural(len(files) - 1, 'more file')}" if files[1:] else "")


def _equation(counts: FileReport | IngestSummary) -> str:
    held = f" + {counts.held:,} held back" if counts.held else ""
    return (
        f"{plural(counts.read, 'row')} read = {counts.loaded:,} loaded + {plural(counts.duplicates, 'duplicate')}"
        f" + {counts.rejected:,} rejected{held}."
    )
