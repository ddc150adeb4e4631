from dataclasses import replace

import pytest

import afterword
from afterword.flows.optimize import optimize
from tests.credit.logs import TOPICS, daily, episodes, turn
from tests.support.workspaces import write_jsonl

DECLARED = "[kpis.resolved]\n"


def constant(log):
    return log | {"kpis": [row | {"value": 1.0} for row in log["kpis"]]}


@pytest.mark.parametrize(
    ("toml", "log", "status", "named"),
    [
        (DECLARED, constant(episodes(60)), "constant", "when_absent"),
        (DECLARED, episodes(3), "too_few", "2 more sessions"),
        (DECLARED, daily(3), "too_few", "25 more days"),
        (DECLARED + 'fallback = "none"', episodes(12), "too_few", "28 more sessions"),
        ("", episodes(60), "undeclared", "[kpis.resolved]"),
        (DECLARED, {"interactions": [turn("a")]}, "no_rows", "rejects"),
        (DECLARED, {"kpis": daily(40)["kpis"]}, "too_few", "2025-03-03"),
    ],
)
def test_a_kpi_that_cannot_be_used_names_what_it_lacks_and_gives_no_credit(desk, toml, log, status, named):
    summary = desk.add(**log).credit(toml)
    assert summary.kpis[0].status == status
    assert named in "\n".join(summary.lines())
    assert desk.credits() == desk.rewards() == {}


def test_little_data_falls_back_to_a_stated_rule_with_low_confidence(desk):
    [kpi] = desk.add(**episodes(12)).credit(DECLARED).kpis
    assert (kpi.status, kpi.method) == ("fallback", "equal")
    assert desk.pairs("select distinct method, verified from credits") == {"equal": False}
    assert 0 < max(desk.pairs("select interaction_id, confidence from rewards").values()) <= 0.3


def test_credit_goes_when_its_kpi_is_no_longer_declared(desk):
    desk.add(**episodes(12)).credit(DECLARED)
    desk.credit("")
    assert desk.credits() == desk.rewards() == {}


@pytest.mark.parametrize("line", ['window = "soon"', "window = 7", 'timezone = "Mars/Olympus"', "weight = -1"])
def test_a_wrong_kpi_setting_is_named(cli, workspace, line):
    workspace.settings_file.write_text(DECLARED + line)
    result = cli("credit")
    assert result.code == 2
    assert f"line 2: `kpis.resolved.{line.split()[0]}`" in result.err


def test_explain_shows_the_reward_what_it_outranked_and_how_the_kpi_adds_up(desk, cli, workspace):
    log = episodes(60)
    name = next(row["id"] for row in log["interactions"] if row["id"].endswith("bad"))
    desk.add(**log, outcomes=[{"interaction_id": name, "score": 0.25}])
    workspace.settings_file.write_text(DECLARED)
    assert cli("credit", "--json").json["by_source"]["score"] == 1
    found = cli("credit", "--explain", name, "--json").json
    assert [signal["source"] for signal in found["signals"]] == ["score", "kpi"]
    assert found["kpis"][0]["credit"] == desk.credits()[name] < 0
    assert found["kpis"][0]["observed"] == log["kpis"][int(name.split(".")[0])]["value"]
    assert found["up_to_date"]
    text = cli("credit", "--explain", name).out
    assert all(part in text for part in ("0.25", found["signals"][1]["reason"], f"{found['kpis'][0]['observed']:.4g}"))


def test_explain_says_unknown_and_keeps_logged_text_from_steering_the_terminal(desk, cli):
    desk.add(interactions=[turn("a", query="\x1b[2J" + "卡" * 300)])
    cli("credit")
    text = cli("credit", "--explain", "a").out
    assert "unknown" in text
    assert "\x1b" not in text
    assert "卡卡" in text


def test_explain_needs_an_id_that_names_one_interaction(desk, cli):
    desk.add(interactions=[turn("a", tenant="acme"), turn("a", tenant="globex")])
    cli("credit")
    missing, ambiguous = cli("credit", "--explain", "b"), cli("credit", "--explain", "a")
    assert (missing.code, ambiguous.code) == (2, 2)
    assert "--tenant" in ambiguous.err
    assert cli("credit", "--explain", "a", "--tenant", "globex", "--json").json["tenant"] == "globex"


def test_a_wide_table_as_people_save_it_gives_credit_and_its_text_is_rejected(cli, workspace, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [turn(f"i{n}", session_id=f"00{n}") for n in range(7)])
    table = tmp_path / "kpis.csv"
    rows = [f"00{n};2025-03-04;{n % 2};{n},5" for n in range(6)]
    table.write_text("\r\n".join(["session_id;timestamp;resolved;spend", *rows, "006;2025-03-04;ask Sam;3,0"]))
    workspace.settings_file.write_text(DECLARED + '[kpis.spend]\nkind = "total"')
    cli("ingest", log)
    cli("ingest", table, "--kind", "kpis")
    cli("credit")
    credits = cli("sql", "select interaction_id || kpi as name, credit from credits", "--json").json
    credits = {row["name"]: row["credit"] for row in credits}
    assert (credits["i1resolved"], credits["i0spend"]) == pytest.approx((0.5, -2.5))
    assert "i6resolved" not in credits
    assert "ask Sam" in cli("sql", "select raw from rejects").out


def test_a_column_of_an_export_breaks_a_daily_kpi_down(cli, workspace, tmp_path):
    days, queues = [f"2025-03-0{day}" for day in range(1, 7)], {"cards": "90%", "loans": "50%"}
    log = [turn(f"{q} {day}", timestamp=f"{day}T09:00Z", metadata={"queue": q}) for day in days for q in queues]
    table = tmp_path / "kpis.csv"
    table.write_text("\n".join(["date,queue,resolved", *(f"{d},{q},{v}" for d in days for q, v in queues.items())]))
    workspace.settings_file.write_text(DECLARED + 'by = "queue"\nmethod = "equal"')
    cli("ingest", write_jsonl(tmp_path / "log.jsonl", log), table)
    cli("credit")
    cards, loans = (cli("credit", "--explain", f"{q} {days[0]}", "--json").json["kpis"][0] for q in queues)
    assert cards["credit"] == pytest.approx(-loans["credit"]) == pytest.approx(cards["observed"] * 2 / 9)


def test_a_kpi_alone_decides_which_response_is_served_as_the_example(desk, new_run, workspace):
    desk.add(**episodes(80, mismatched=True))
    optimize(replace(new_run(DECLARED), budget=0))
    with afterword.load(workspace.root, strict=True) as aw:
        assert {query: aw.compose(query).contexts[0].response for query in TOPICS} == TOPICS
