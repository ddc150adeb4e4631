from datetime import UTC, datetime, timedelta

import pytest

from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.ops.prune import prune
from afterword.tasks.run import recorded_run
from tests.ops.test_forget import holding
from tests.support.workspaces import select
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
    assert night(full=True) == 0
    assert (holding(workspace, "quokka", "long talk"), bool(holding(workspace, "wombat"))) == (set(), True)
    assert (select(workspace, KEPT), len(figures)) == (figures, 12)
    usage = "select expired, count(*), sum((metadata ->> '$.usage.total_tokens')::int) from interactions group by all"
    assert sorted(select(workspace, usage)) == [(False, 6, 42), (True, 6, 42)]
