"""Each analysis on one small warehouse, with answers that follow from its rows."""

import pytest

from afterword.sql import sql_files
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.statements import records

ROWS = """
insert into store.hot_interactions
(tenant, id, timestamp, query, session_id, user_id, model, version, contexts, metadata)
values
    ('', 'a', '2025-03-01 09:00', 'Card?', 's1', 'u1', 'big', null, null,
        '{"cost": 0.25, "usage": {"input_tokens": 10}}'),
    ('', 'b', '2025-03-01 09:01', 'PIN?', 's1', 'u1', 'big', 'v1', '[{"id": "short"}]',
        '{"cost": 0.5, "usage": {"prompt_tokens": 5}, "tool_calls": [{"function": {"name": "find"}}]}'),
    ('', 'c', '2025-03-02 09:00', ' card? ', 's2', 'u2', 'small', 'v1', '[{"id": "short"}, {"id": "long"}]',
        '{"tool_calls": [{"function": {"name": "find"}}, {"function": {"name": "find"}}]}'),
    ('', 'd', '2025-03-02 10:00', 'Card?', 's3', 'u3', 'small', 'v1', null, null),
    ('acme', 'a', null, 'Loan?', null, null, 'small', null, null, null);
insert into store.hot_rewards (interaction_id, reward, confidence, source, reason)
values ('a', 0, 1, 'correction', 'corrected'), ('b', 1, 1, 'score', 'scored 1'), ('c', 0, 1, 'tool', 'tool error');
insert into store.hot_credits (interaction_id, kpi, credit)
values ('a', 'sales', -2), ('b', 'sales', 3), ('d', 'sales', 0);
insert into store.contexts (id, kind, text, sources, status)
values ('short', 'instruction', repeat('x', 40), [], 'active'), ('long', 'document', repeat('x', 400), [], 'active'),
    ('old', 'document', 'x', [], 'retired');
insert into store.utilities (context_id, interaction_id, scorer, setup, good_gain)
values ('short', 'a', 'replay', '', 0.1), ('short', 'b', 'replay', '', 0.3), ('long', 'a', 'replay', '', 0.5);
insert into store.versions (version, run_id, inputs, budget, verdict, reason, gate, contexts, tuning)
values ('v1', '', '', 0, 'pass', '', '{"method": "replay", "gain": {"mean": 0.2}}', '{}', '{}');
insert into store.hot_outcomes (interaction_id, score) values ('a', 0), ('missing', 1);
insert into store.rejects (file, reason) values ('f', 'score is 4, but no'), ('f', 'score is 5, but no');
"""

ANSWERS = {
    "failing_queries": ("failures failure_rate users latest_failure", [(2, 1, 2, "c")]),
    "context_value": ("context_id tokens_spent utility_per_100_tokens", [("short", 20, 2), ("long", 100, 0.5)]),
    "kpi_movers": ("credit query", [(3, "PIN?"), (-2, "Card?")]),
    "daily_quality": ("interactions rewarded mean_reward mean_reward_7_days", [(2, 2, 0.5, 0.5), (2, 1, 0, 0.333)]),
    "version_quality": ("version interactions mean_reward gate_gain", [(None, 2, 0, None), ("v1", 3, 0.5, 0.2)]),
    "model_costs": ("model calls input_tokens cost_per_good_answer", [("small", 3, None, None), ("big", 2, 15, 0.75)]),
    "feedback_coverage": ("source share_of_task", [("none", 0.4), ("correction", 0.2), ("score", 0.2), ("tool", 0.2)]),
    "tool_failures": ("tool interactions failure_rate usual_reason", [("find", 2, 0.5, "tool error")]),
    "troubled_sessions": ("session_id turns first_failure recovered", [("s2", 1, 1, False), ("s1", 2, 1, True)]),
    "data_quality": (
        "problem rows",
        [
            ("rejected: score … but no", 2),
            ("feedback without its interaction", 1),
            ("interaction without a timestamp", 1),
        ],
    ),
}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with open_warehouse(Workspace(tmp_path_factory.mktemp("analyses")), holder="test") as connection:
        connection.execute(ROWS)
        yield connection


@pytest.mark.parametrize("name", sql_files("analyses"))
def test_an_analysis_gives_the_answer_worked_out_from_the_rows(db, name):
    columns, expected = ANSWERS[name]
    assert [tuple(row[c] for c in columns.split()) for row in records(db, sql_files("analyses")[name])] == expected


@pytest.mark.fast
def test_an_analysis_runs_by_name_and_is_listed(cli):
    cli("credit")
    assert cli("sql", "failing_queries", "--json").json == []
    assert "What fails most?" in cli("sql").out
