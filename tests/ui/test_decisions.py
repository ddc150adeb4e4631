import getpass
import sys
import time
from datetime import UTC, datetime

import pytest

from afterword.core.errors import AfterwordError
from afterword.tasks.ops.forget import stage
from afterword.tasks.ops.review import storing
from afterword.tasks.ops.review.waiting import waiting_decisions
from afterword.tasks.warehouse.locks import locked
from tests.ui.sample import CHEQUE, FEE, MARKUP, ORDER

STATE = "select id, status, reason, review, authored, text, response from store.contexts where id in ? order by id"
LEARN = """
import sys
from afterword.flows.optimize import optimize
from afterword.storage.workspace import Workspace
from afterword.tasks.learn.dataset import lexicons
from afterword.tasks.run import recorded_run
lexicons.find_names = lambda *_: {}
with recorded_run(Workspace.locate(sys.argv[2]), "optimize", int(sys.argv[4])) as run:
    print(optimize(run).version)
"""


def answers(app, query=CHEQUE, **asker):
    return [context.response for context in app.contexts(query, **asker) if context.text == query]


def unserved(html):
    return [int(notice["data-unserved"]) for notice in html.select("[data-unserved]")]


def test_a_decision_shows_at_once_while_the_warehouse_is_locked_and_is_stored_when_it_is_free(page, app, named):
    began, snapshot = datetime.now(UTC), app.workspace.snapshot.stat().st_ino
    with page, locked(app.workspace, "warehouse", holder="an ingest"):
        html = page.send_form("/decide", ids=[named["fee"], named["balance"]], review="approved", reason="Fine")
        assert (html.select("[data-item]"), unserved(html)) == ([], [1])
        page.send_form("/decide", ids=named["cheque"], review="rejected")
        assert (answers(app), page.ids("/contexts", status="rejected")) == ([], [named["cheque"]])
        assert app.workspace.snapshot.stat().st_ino == snapshot
    assert app.sql(
        "select action, context_id, reviewer, reason, decided_at > ? from decisions order by all", began
    ) == [
        *(("approved", name, "Robin", "Fine", True) for name in sorted([named["fee"], named["balance"]])),
        ("rejected", named["cheque"], "Robin", None, True),
    ]
    assert (waiting_decisions(app.workspace), page.ids("/review")) == ([], [])


def test_the_run_that_the_page_starts_serves_a_decision_that_was_still_waiting(page, app, named):
    page.site.run.command = sys.executable, "-c", LEARN
    page.send_form("/decide", ids=named["fee"], review="approved")
    with locked(app.workspace, "optimize", holder="another run"):
        assert page.send_form("/run", budget="0").select("[data-run=running]")
        page.send_form("/run", 400, budget="0")
    while page.site.run.state == "running":
        time.sleep(0.1)
    html = page.read("/run")
    assert (html.select_one("[data-run]")["data-run"], html.pre.text.split()[-1], unserved(html)) == (
        "done",
        "v0003",
        [0],
    )
    assert answers(app, FEE) == ["The fee on account 99120 was $14.75."]


def test_a_run_that_fails_says_why(page):
    page.site.run.command = sys.executable, "-c", "raise SystemExit('<b>no model')"
    page.send_form("/run", budget="0")
    while page.site.run.state == "running":
        time.sleep(0.05)
    assert page.read("/run").select_one("[data-run=failed] pre").text == "<b>no model\n"


@pytest.mark.parametrize("stored", [False, True])
def test_undoing_puts_the_contexts_back_as_they_were(page, app, named, stored):
    ids = list(named.values())
    before = app.sql(STATE, ids)
    made = [
        page.send_form("/decide", ids=[named["fee"], named["order"]], review="rejected"),
        page.send_form("/decide", ids=named["balance"], review="pinned"),
        page.send_form("/edit", id=named["cheque"], text=CHEQUE, response="YES, by post."),
        page.send_form("/edit", id=named["cheque"], text=CHEQUE, response="No.\r\nNot any longer."),
    ]
    if stored:
        page.store()
    assert "No.\nNot any longer." in page.read("/contexts", search="cheque").get_text() and answers(app) == []
    page.undo(made[2], status=400)
    for html in reversed(made):
        assert page.undo(html).select("[data-decided=undone]")
    page.undo(made[0], status=400)
    assert (page.ids("/review"), unserved(page.read("/"))) == ([named["balance"], named["fee"]], [])
    assert app.optimize().status != "refused"
    assert (app.sql(STATE, ids), answers(app)) == (before, ["Yes, by post."])
    assert app.sql("select count(distinct id) from decisions where undone") == [(4,)]


def test_a_correction_is_a_trusted_outcome_and_can_be_taken_back(page, app):
    def corrections(html):
        return [shown.get_text(strip=True) for shown in html.select("[data-feedback=correction]")]

    back = page.read("/conversation", id="cheque", tenant="").select_one("[name=back]")["value"]
    html = page.send_form("/correct", back=back, id="cheque", tenant="", text="No, by card.")
    assert corrections(html) == ["No, by card."]
    app.optimize()
    assert app.sql("select tenant, trusted, vouched from outcomes where correction = 'No, by card.'") == [
        (None, True, True)
    ]
    assert (corrections(page.read(back)), answers(app)) == (["No, by card."], ["No, by card."])
    page.undo(html)
    app.optimize()
    assert (corrections(page.read(back)), answers(app)) == ([], ["Yes, by post."])


def test_undoing_the_correction_of_a_served_call_stops_it_at_once(page, app, cli):
    with app.load() as aw:
        name = aw.record(aw.compose(CHEQUE, user_id="u5"), "Yes, by post.")
    cli("ingest")
    decision = cli("review", "correct", name, "--response", "No, by card.", "--json").json["decision"]
    assert app.answer(CHEQUE, user_id="u5") == "No, by card."
    page.send_form("/undo", id=decision)
    assert app.answer(CHEQUE, user_id="u5") == "Yes, by post."


def test_a_gap_is_answered_with_a_document(page, app, cli):
    page.change("insert into store.gap_queries values ('', 'fee', 'gap-1', 1, null, 0)")
    assert page.ids("/review", tab="gaps") == ["gap-1"]
    assert page.send_form("/answer", back="/review?tab=gaps", id="gap-1", text="There is none.").select("[data-empty]")
    page.store()
    cli("ingest")
    assert app.sql("select text, action from documents as d join decisions on target = d.id") == [
        ("There is none.", "answered")
    ]
    assert page.ids("/review", tab="gaps") == []


def test_versions_are_rolled_back_tried_and_promoted_and_each_can_be_undone(page, app):
    def serving():
        page.store()
        with app.load() as aw:
            return aw.version, (aw.health()["canary"] or {}).get("share")

    rolled_back = page.send_form("/rollback", id="v0001")
    assert serving() == ("v0001", None) and len(page.ids("/review")) > 2
    page.undo(rolled_back)
    assert serving() == ("v0002", None) and len(page.ids("/review")) == 2
    tried = page.send_form("/promote", id="v0001", share="10")
    resized = page.send_form("/promote", id="v0001", share="30")
    assert serving() == ("v0002", 0.3)
    page.undo(tried, status=400)
    page.undo(resized)
    assert serving() == ("v0002", 0.1)
    page.send_form("/rollback", id="v0002")
    assert serving() == ("v0002", 0.1)
    assert app.sql("select action, target from decisions where error is not null") == [("rolled back", "v0002")]


def test_the_command_line_records_who_decided_and_an_undone_approval_holds_the_context_again(app, cli, named):
    cli("rollback", "--reviewer", "Sam")
    holds = "from store.holds order by all"
    held = app.sql(holds)
    approved = cli("review", "approve", named["order"], "--json").json
    assert len(app.sql(holds)) < len(held)
    cli("review", "undo", approved["decision"][:9], "--reviewer", "Kim")
    assert app.sql(holds) == held
    assert [(row["action"], row["reviewer"], row["undone"]) for row in cli("review", "decisions", "--json").json] == [
        ("undone", "Kim", False),
        ("approved", getpass.getuser(), True),
        ("rolled back", "Sam", False),
    ]


def test_an_error_keeps_what_was_typed(page, named):
    def typed(html):
        return [area.text for area in html.select("details[open] textarea, textarea[readonly]")]

    assert typed(page.send_form("/edit", 400, id=named["fee"], text=MARKUP, response=" ")) == [MARKUP, ""]
    assert typed(page.send_form("/correct", 400, back="/conversation?id=gone", id="gone", text=MARKUP)) == [MARKUP]
    html = page.send_form("/decide", 400, ids=[named["fee"], "ex-gone"], review="approved", reason=MARKUP)
    assert [box["value"] for box in html.select("input[checked]")] == [named["fee"]]
    assert html.select_one("#bulk [name=reason]")["value"] == MARKUP
    assert page.send_form("/playground", 400, back="/playground", user_id="u7").select("[name=user_id][value=u7]")
    assert page.send_form("/run", 400, back="/run", budget="many").select("[name=budget][value=many]")
    assert waiting_decisions(page.site.workspace) == []


def test_forget_erases_or_masks_decisions_whether_stored_waiting_or_made_meanwhile(page, app, cli, named):
    def decide():
        page.send_form("/edit", id=named["order"], text=ORDER, response="HI Maria Okafor, order 88231 is paid.")
        page.send_form("/correct", id="order", tenant="", text="Hi Maria Okafor, it is unpaid.")

    decide()
    page.store()
    decide()
    late = {path: path.read_bytes() for path in (app.workspace.state / "decisions").iterdir()}
    page.send_form("/decide", ids=named["fee"], review="rejected", reason="Like Hi Maria Okafor, order 88231 is paid.")
    assert cli("forget", "--user", "maria-1", "--yes").code == 0
    assert [path for path in app.workspace.root.rglob("*") if path.is_file() and b"Okafor" in path.read_bytes()] == []
    for path, content in late.items():
        path.write_bytes(content)
    page.store()
    assert app.sql("select context_id, reviewer, reason from decisions") == [(named["fee"], "Robin", "[forgotten]")]
    assert app.sql("select context_id from store.earlier_states") == [(named["fee"],)]
    assert page.ids("/contexts", search="Okafor", status="all") == []


def test_what_is_typed_while_forget_runs_is_masked_before_it_is_stored(page, app, cli, named, monkeypatch):
    quote, erase_rows = "Hi Maria Okafor, order 88231 is paid.", stage.erase_rows

    def while_reviewing(*arguments, **options):
        erase_rows(*arguments, **options)
        page.send_form("/decide", ids=named["fee"], review="rejected", reason=f"Like {quote}")
        page.send_form("/decide", ids=named["balance"], review="rejected", reason="Too long")
        page.send_form("/edit", id=named["cheque"], text=CHEQUE, response=f"Yes. {quote}")
        with pytest.raises(AfterwordError), locked(app.workspace, "decisions", holder="the page", wait=0):
            pass

    monkeypatch.setattr(stage, "erase_rows", while_reviewing)
    assert cli("forget", "--user", "maria-1", "--yes").code == 0
    assert [path for path in app.workspace.root.rglob("*") if path.is_file() and b"Okafor" in path.read_bytes()] == []
    stored = app.sql("select context_id, reason from decisions order by decided_at")
    assert stored == [(named["fee"], "[forgotten]"), (named["balance"], "Too long"), (named["cheque"], None)]
    assert app.sql("select status, reason from contexts where id = ?", named["fee"]) == [("rejected", "[forgotten]")]
    assert page.ids("/contexts", search="Okafor", status="all") == []


def test_a_decision_outlasts_a_failure_to_store_it_and_is_stored_once(page, app, named, monkeypatch):
    page.send_form("/decide", ids=named["fee"], review="approved")
    with monkeypatch.context() as patch:
        patch.setattr(storing, "update_store", lambda _: 1 / 0)
        page.site.writer.start()
        page.site.writer.close()
    assert page.read("/review").select("[data-problem]") and len(waiting_decisions(app.workspace)) == 1
    assert len(page.ids("/review", tab="decisions")) == 1
    page.store()
    assert (app.sql("select action from decisions"), waiting_decisions(app.workspace)) == ([("approved",)], [])
