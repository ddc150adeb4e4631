"""Write the views as Parquet files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from afterword.core.summary import plural
from afterword.settings.ingest import ExportSettings
from afterword.storage.files import replacing
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.schema import models
from afterword.tasks.warehouse.statements import Connection

_NOTES = "exports"
# Without text, a string column is kept only if its name shows that it holds an id or a label. Unknown ones are dropped.
_LABELS = re.compile(
    r"(?:\w+_)?(?:id|kind|status|version|name|kpi|scorer|method|arm|task|tenant|model|format|gate|command|direction)"
    r"|source|sources|groups|visible_to|given_by|level|basis|evidence|setup"
)
# With each turn's whole history, the file would grow by the square of a conversation's length.
_WITHOUT_LONG_REQUESTS = """
    from main.interactions where last_message_id is null or message_count <= 100
    union all
    select * replace (null::json as messages) from main.interactions
    where last_message_id is not null and message_count > 100
"""


@dataclass(frozen=True)
class ExportSummary:
    folder: str | None = None
    text: bool = False
    rows: dict[str, int] = field(default_factory=dict)

    def lines(self) -> Iterator[str]:
        if self.folder:
            having = "with" if self.text else "without"
            yield f"Exported {plural(len(self.rows), 'view')} to {self.folder}, {having} text."


def export_views(workspace: Workspace, settings: ExportSettings, *, holder: str) -> ExportSummary:
    """As the settings say, which is nowhere unless they name a folder."""
    if not (folder := export_folder(workspace, settings)):
        return ExportSummary()
    with open_warehouse(workspace, holder=holder) as db:
        return write_views(db, folder, text=settings.text)


def export_folder(workspace: Workspace, settings: ExportSettings) -> Path | None:
    return None if settings.folder is None else workspace.root / Path(settings.folder).expanduser()


def write_views(db: Connection, folder: Path, *, text: bool) -> ExportSummary:
    rows = {}
    # To gather a few rows of a join, DuckDB would copy a long conversation's text for each.
    db.execute("set enable_caching_operators = false")
    for model in models():
        view = db.table(f'main."{model.name}"')
        typed = zip(view.columns, map(str, view.types), strict=True)
        kept = [name for name, kind in typed if text or not _is_text(name, kind)]
        with replacing(folder / f"{model.name}.parquet") as scratch:
            columns = ", ".join(f'"{name}"' for name in kept)
            query = f'select {columns} from main."{model.name}"'
            if model.name == "interactions" and text:
                query = _WITHOUT_LONG_REQUESTS
            copy = f"copy ({query}) to ? (format parquet)"
            [(rows[model.name],)] = db.execute(copy, [str(scratch)]).fetchall()
    return ExportSummary(str(folder), text, rows)


def note_export(workspace: Workspace, path: Path) -> None:
    """Remember a copy for `forget` to name. An analyst who may only read the workspace leaves no note."""
    with suppress(OSError), (workspace.state / _NOTES).open("a", encoding="utf-8") as file:
        file.write(f"{path.resolve()}\n")


def known_exports(workspace: Workspace) -> list[str]:
    notes = workspace.state / _NOTES
    return sorted(set(notes.read_text(encoding="utf-8").splitlines())) if notes.exists() else []


def _is_text(name: str, kind: str) -> bool:
    return "JSON" in kind or ("VARCHAR" in kind and not _LABELS.fullmatch(name))
