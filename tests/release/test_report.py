import os
import re
import shutil
import subprocess
from html import unescape

import pytest

from afterword.tasks.release.report import stage
from afterword.tasks.release.report.charts import Mark, chart, round_ticks
from tests.learn.test_instructions import active, house_rule, script
from tests.support.app import rated
from tests.support.workspaces import write_jsonl

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</title></td><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


def rendered(page, profile):
    """The document as the browser has it after loading."""
    flags = [*_FLAGS.split(), "disable-sync", "dump-dom", f"user-data-dir={profile}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags), page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def section(page, name):
    return unescape(re.search(rf'<section id="{name}">.*?</section>', page, re.DOTALL)[0])


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
def test_a_browser_shows_what_was_learned_and_logged_markup_stays_text(app, cli, tmp_path):
    script(app)
    app.configure('[kpis.resolved]\ndirection = "up"\nkind = "rate"\nmethod = "equal"\n')
    house_rule(app)
    app.log([{"query": f"chat {n}", "response": "ok", "session_id": f"s{n}"} for n in range(20)])
    app.log([{"query": MARKUP, "response": "cards", "correction": MARKUP, "task": MARKUP}] * 5)
    kpis = [
        {"name": "resolved", "value": n % 2, "session_id": f"s{n}", "timestamp": f"2026-01-01T02:{n:02}Z"}
        for n in range(20)
    ]
    cli("ingest", write_jsonl(tmp_path / "kpis.jsonl", [*kpis, {"name": "resolved", "value": "<b>many"}]))
    summary = app.optimize(budget=500)
    # Without its policy the page relies on escaping alone.
    bare = tmp_path / "bare.html"
    bare.write_text(re.sub(r"<meta http-equiv[^>]*>", "", summary.report.read_text()))

    page = rendered(bare, tmp_path / "profile")

    assert "<title>Afterword: published" in page and not re.search(r"<(script|img|link)|<b>many", page)
    assert MARKUP in section(page, "contexts") and active(app)[0] in section(page, "contexts")
    assert re.search(r">pin</td>\s*<td[^>]*>security<", section(page, "contexts"))
    assert f"{summary.gate.gain.mean:+.2f}" in section(page, "versions")
    assert "accepted" in section(page, "clusters") and "1 reject" in section(page, "data")
    assert f"<td>{summary.usage['target'].calls}</td>" in section(page, "cost")
    assert all("<svg" in section(page, name) for name in ("versions", "kpis", "utility"))


def test_a_report_that_cannot_be_written_does_not_fail_the_run_and_the_command_writes_it_later(app, cli, monkeypatch):
    assert cli("report").code == 2
    app.log(rated(2))
    with monkeypatch.context() as patch:
        patch.setattr(stage, "write_text", lambda *_: 1 / 0)
        summary = app.optimize()
    assert (summary.status, summary.report) == ("published", None)
    first = cli("report", "--json").json
    assert "<h1>Published v0001.</h1>" in (app.workspace.reports / f"{first['run']}.html").read_text()
    second = app.optimize().report
    assert "Nothing is new" in second.read_text() and cli("report").out == f"{second}\n"
    assert cli("report", first["run"], "--json").json == first
    assert cli("report", "../nothing").code == 2


@pytest.mark.parametrize("values", [[0], [3, 3], [-0.31, 0.07], [1e9, 1e9 + 7], [0, 1]])
def test_an_axis_encloses_its_values_in_a_few_steps(values):
    ticks = round_ticks(values)
    assert ticks[0] <= min(values) and max(values) <= ticks[-1] and 2 <= len(ticks) <= 8


def test_a_mark_is_drawn_level_with_its_tick():
    drawn = chart("x", "y", marks=[Mark(0, 0.4, low=-0.2, high=0.8)], categories=["v1"])
    level = {name: y for y, name in drawn.y_ticks}
    [mark] = drawn.marks
    assert (mark.low, drawn.zero, mark.y, mark.high) == tuple(level[name] for name in ("-0.2", "0", "0.4", "0.8"))
