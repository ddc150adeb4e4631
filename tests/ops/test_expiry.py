from datetime import UTC, datetime, timedelta

import pytest

from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.ops.expiry import expire_text
from afterword.tasks.ops.prune import prune
from afterword.tasks.run import recorded_run
from tests.ops.test_forget import holding
from tests.support.app import rated
from tests.support.workspaces import insert, select
from tests.warehouse.test_partitions import TALK, load

KEPT = "select interaction_id, reward, credit from rewards join credits using (interaction_id) order by all"


@pytest.mark.parametrize("has_partitions", [False, True])
def test_old_text_goes_from_every_byte_and_stays_out_while_its_figures_stay(workspace, request, has_partitions):
    def row(number, days, word):
        time = (datetime.now(UTC) - timedelta(days=days)).isoformat()
        texts = dict.fromkeys(("query", "response", "system"), f"{word} {number}")
        metadata = {"note": word, "usage": {"total_tokens": 7}, "cost": 0.5}
        return {
            "id": f"{days}-{number}",
            "session_id": f"{days}-{number}",
            "timestamp": time,
            "metadata": metadata,
            **texts,
        }

    def night(**options):
        with recorded_run(workspace, "nightly") as run:
            assign_credit(run, **options)
            return prune(run).texts

    if has_partitions:
        request.getfixturevalue("partitioned")
    rows = [row(n, days, word) for days, word in ((40, "quokka"), (2, "wombat")) for n in range(6)]
    rows[0] |= {"correction": "a quokka"}
    rows[1] |= {"messages": [*TALK[:-1], {"role": "user", "content": "quokka 1"}], "contexts": ["a quokka's passage"]}
    load(workspace, "draft", [{**rows[2], "response": "an earlier quokka"}])
    load(workspace, "log", rows)
    load(
        workspace, "kpis", [{"name": "sold", "session_id": r["session_id"], "value": n % 2} for n, r in enumerate(rows)]
    )
    workspace.settings_file.write_text("[kpis.sold]\n")
    assert night() == 0
    figures = select(workspace, KEPT)

    workspace.settings_file.write_text("[kpis.sold]\n[retention]\ntext_days = 30\n")
    assert night() == 7
    assert load(workspace, "copy", rows) == (0, 12, 0)
    select(workspace, "update store.partitions set retired_at = retired_at - interval 25 hour")
    assert night(full=True) == 0
    assert (holding(workspace, "quokka", "long talk"), bool(holding(workspace, "wombat"))) == (set(), True)
    assert (select(workspace, KEPT), len(figures)) == (figures, 12)
    usage = "select expired, count(*), sum((metadata ->> '$.usage.total_tokens')::int) from interactions group by all"
    assert sorted(select(workspace, usage)) == [(False, 6, 42), (True, 6, 42)]


def ago(days, seconds=0):
    return datetime.now(UTC) - timedelta(days=days, seconds=seconds)


def expire(workspace, toml=""):
    workspace.settings_file.write_text(f"{toml}[retention]\ntext_days = 30\n")
    with recorded_run(workspace, "nightly") as run:
        assign_credit(run)
        expire_text(run)
        return assign_credit(run)


def test_two_calls_that_have_lost_their_text_are_not_taken_for_one(workspace):
    served = {"id": "served", "tenant": "acme", "query": "One", "format": "inbox", "timestamp": ago(40)}
    exported = {"id": "exported", "query": "Two", "format": "openai", "turn": "t", "timestamp": ago(40, 30)}
    insert(workspace, "interactions", [served, exported])
    expire(workspace)
    load(workspace, "later", [{"id": "later", "query": "Three", "response": "ok"}])
    assert select(workspace, "select id from interactions order by id") == [("exported",), ("later",), ("served",)]


def test_users_who_never_bought_still_count_by_the_turns_that_have_text(workspace):
    turns = [
        {"id": f"{n}-{days}", "user_id": str(n), "query": "Hi", "timestamp": ago(days)}
        for n in range(8)
        for days in (60, 15)
    ]
    bought = [{"name": "bought", "user_id": str(n), "value": 1, "timestamp": ago(14)} for n in range(4)]
    insert(workspace, "interactions", turns)
    insert(workspace, "kpis", [*bought, {"name": "bought", "user_id": "other", "value": 1, "timestamp": ago(1)}])
    [kpi] = expire(workspace, '[kpis.bought]\nwindow = "7d"\nwhen_absent = 0\n').kpis
    assert (kpi.status, kpi.used) == ("fallback", 8)


def test_forgetting_a_turn_that_has_lost_its_text_blanks_it_where_it_is_quoted(workspace, cli):
    said = [
        {"role": ("user", "assistant")[n % 2], "content": text}
        for n, text in enumerate(["quokka?", "quokka!", "b", "ok", "c"])
    ]
    turns = [("a", 40, said[:1], "quokka!"), ("b", 20, said[:3], "ok"), ("c", 10, said, "ok")]
    load(
        workspace,
        "talk",
        [{"id": n, "session_id": "s", "timestamp": str(ago(d)), "messages": m, "response": r} for n, d, m, r in turns],
    )
    expire(workspace)
    assert cli("forget", "--interaction", "a", "--yes").code == 0
    assert holding(workspace, "quokka") == set()
    assert select(workspace, "select messages ->> '$[2].content' from interactions where id = 'c'") == [("b",)]


def test_a_retired_example_of_old_text_is_deleted(app, cli):
    app.configure("[retention]\ntext_days = 30\n")
    app.log(
        [*rated(2, topics=["loans"], timestamp=str(ago(40))), *rated(2, topics=["pin"], timestamp=str(ago(1)))],
        public=True,
    )
    first, second = (cli("optimize", "--budget", 0, "--json").json for _ in range(2))
    assert (first["pruned"]["texts"], second["status"]) == (2, "published")
    assert app.sql("select distinct response from contexts") == [("pin",)]
