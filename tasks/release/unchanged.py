"""Tell from file times and the list of runs that `optimize` has nothing to do, without reading the log.

This module imports no learning code, which takes longer to load than the whole check does.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from afterword.checks.user_code import code_of
from afterword.core.hashing import digest
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.release.summary import NOTHING_NEW, OptimizeSummary
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import open_warehouse, private_file
from afterword.tasks.warehouse.locks import living_runs

_CARRIED_OVER = ("budget", "serving", "cases", "failures")


def unless_unchanged(workspace: Workspace, asked: object, optimize: Callable[[], OptimizeSummary]) -> OptimizeSummary:
    """Call `optimize`, unless a run today was `asked` the same, left nothing to do, and nothing has happened since.

    What a run reads is stamped before it and what it writes after it, so nothing that arrives meanwhile is missed.
    """
    settings, note = read_settings(workspace), workspace.cache / "unchanged.json"
    read = _states(workspace.inbox, workspace.overlay, workspace.decisions, Path(settings.encoder.model))
    code = [code_of(name, workspace) for name in (settings.utility.judge, settings.gate.environment)]
    chosen = settings.model_dump_json(), settings.models.target.identity, code
    given = asked, chosen, version("afterword"), str(datetime.now(UTC).date()), read
    outputs = private_file(workspace), workspace.artifacts, workspace.reports
    written = _states(*outputs)
    with open_warehouse(workspace, holder="optimize") as db:
        runs = [name for (name,) in db.execute("select id from store.runs").fetchall()]
        is_alone = not living_runs(workspace)
    last = {}
    with suppress(OSError, ValueError):
        last = json.loads(note.read_bytes())
    if last.pop("stamp", None) == digest(given, written, sorted(runs)):
        with recorded_run(workspace, "optimize") as run:
            report = Path(last.pop("report"))
            summary = run.record(OptimizeSummary(**last, run_id=run.id, message=NOTHING_NEW, report=report))
    else:
        summary = optimize()
    if is_alone and _leaves_nothing(summary, settings):
        stamp = digest(given, _states(*outputs), sorted([*runs, str(summary.run_id)]))
        kept = {name: getattr(summary, name) for name in _CARRIED_OVER}
        with suppress(OSError):
            write_text(note, json.dumps({**kept, "report": str(summary.report), "stamp": stamp}))
    return summary


def _leaves_nothing(summary: OptimizeSummary, settings: Settings) -> bool:
    """No file shows that a KPI's window has closed, text has aged, a judge has more to read, or code has changed."""
    outside = settings.rewards.judge, settings.models.judge, settings.rewards.tool_function, settings.scale.store
    waits = summary.daily_cap_reached or any(kpi.pending for kpi in (summary.credit.kpis if summary.credit else ()))
    is_done = summary.status == "published" or summary.message == NOTHING_NEW
    return is_done and bool(summary.report) and not waits and not any(outside) and not settings.retention.text_days


def _states(*places: Path) -> list[tuple[str, int, int, int]]:
    states = []
    for path in sorted(path for place in places for path in (place, *place.rglob("*")) if path.is_file()):
        with suppress(FileNotFoundError):
            state = path.stat()
            states.append((str(path), state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return states
