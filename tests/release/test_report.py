import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import pytest

from afterword.tasks.release.report import stage
from afterword.tasks.release.report.charts import utility_scatter, version_gains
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
    app.log([{"query": MARKUP, "response": "cards", "correction": MARKUP, "task": MARKUP}] * 5, public=True)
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
    assert re.search(r">pin</div>\s*</td>\s*<td><div[^>]*>security<", section(page, "contexts"))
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


def test_a_mark_is_drawn_at_its_value_and_takes_its_colour_from_the_stylesheet():
    gains = [("v1", "pass", 0.4), ("v2", "fail", -0.2), ("v3", "unverified", 0)]
    rows = [{"version": v, "verdict": word, "gain": x, "gain_low": x - 1, "gain_high": x + 1} for v, word, x in gains]
    chart = ElementTree.fromstring(version_gains(rows))
    good, bad, level = (float(chart.find(f".//g[@class='{word}']//use").get("y")) for _, word, _ in gains)
    assert level - good == pytest.approx(2 * (bad - level)) and good < bad
    assert not re.search(r"style|#[0-9a-f]{6}\b|http", version_gains(rows))


def test_each_dot_of_the_scatter_tells_of_its_own_pair():
    pairs = [
        {"scorer": "replay", "utility": x, "query": f"{MARKUP} {x}", "example": "", "response": ""} for x in (1, -1, 2)
    ]
    chart = ElementTree.fromstring(utility_scatter(pairs, [0.9, 0.5, 0.1]))
    dots = sorted(chart.findall(".//use[title]"), key=lambda dot: float(dot.get("x")))
    assert [dot.findtext("title").splitlines()[0] for dot in dots] == [f"query: {MARKUP} {x}" for x in (2, -1, 1)]
