"""Write a run's report: one HTML file that runs no script and fetches nothing."""

import json
from pathlib import Path

from pydantic_core import to_json

from afterword.core.errors import InputError
from afterword.core.progress import log
from afterword.core.summary import Summary
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.report import charts
from afterword.tasks.release.report.facts import Facts, learning_runs, read_facts, started
from afterword.tasks.release.report.rendering import environment
from afterword.tasks.run import Run, is_overtaken
from afterword.tasks.warehouse.connection import open_snapshot
from afterword.tasks.warehouse.locks import locked

_MOST_CHARACTERS = 400


def report_run(run: Run, summary: Summary, *, again: Path | None = None) -> Path | None:
    """Report on this run, or bring the report `again` up to date. A failure is only logged: the run's work stands."""
    try:
        values = json.loads(to_json(summary, inf_nan_mode="null"))
        with locked(run.workspace, "report", holder=run.holder):
            with run.warehouse() as db:
                if values["gate"] and is_overtaken(db, run):
                    values["gate"]["changes"] = []
                facts = read_facts(db, again.stem if again else run.id, values)
            return _write(run.workspace, run.settings, facts)
    except Exception as error:
        log.warning("The report could not be written (%s). `afterword report` tries again.", error)
        return None


def find_report(workspace: Workspace, run_id: str | None = None) -> Path:
    """The report of a learning run, by default the latest. One that is gone is written anew."""
    with open_snapshot(workspace) as db:
        runs = learning_runs(db, only=run_id)
    if not runs and run_id:
        raise InputError(f"No learning run has the id {run_id}.", 'See: afterword sql "select id, command from runs"')
    if not runs:
        raise InputError(f"{workspace.root} has had no learning run to report on.", "Run `afterword optimize`.")
    if (path := _path(workspace, runs[0]["id"])).exists():
        return path
    with locked(workspace, "report", holder="afterword report"), open_snapshot(workspace) as db:
        [run] = learning_runs(db, only=runs[0]["id"])
        return _write(workspace, read_settings(workspace), read_facts(db, run["id"], run["summary"]))


def _write(workspace: Workspace, settings: Settings, facts: Facts) -> Path:
    lists = facts.lists
    pairs, embedder = lists["utilities"], Embedder(workspace, settings.encoder)
    sides = [embedder.queries([pair[side] for pair in pairs]) for side in ("example", "query") if pairs]
    drawn = {
        "versions": charts.version_gains(lists["versions"]),
        "utility": charts.utility_scatter(pairs, (sides[0] * sides[1]).sum(axis=1).tolist() if pairs else []),
        "calls": charts.calls_per_run(lists["runs"]),
        "kpis": charts.kpi_charts(lists["kpi_points"]),
    }
    page = (
        environment(longest=_MOST_CHARACTERS)
        .get_template("report.html")
        .render(
            **lists,
            charts=drawn,
            run_id=facts.run_id,
            started=started(facts.run_id),
            summary=facts.summary,
            quality=facts.quality,
            queries=facts.queries,
            workspace=workspace.root.name,
        )
    )
    write_text(path := _path(workspace, facts.run_id), page.encode(errors="replace").decode())
    return path


def _path(workspace: Workspace, run_id: str) -> Path:
    return workspace.reports / f"{run_id}.html"
