import json
import shutil
from itertools import pairwise

import pytest

from tests.support.app import queries
from tests.support.workspaces import ROOT
from tests.ui.sample import CHEQUE, LONG_ANSWER, MARKUP, ORDER

SCREENS = (
    *("/", "/contexts", "/interactions", "/interactions?tab=clusters", "/playground", "/versions", "/run"),
    *(f"/review?tab={tab}" for tab in ("waiting", "private", "gaps", "decisions")),
)


def texts(html, selector):
    return [element.get_text() for element in html.select(selector)]


def files_of(workspace):
    return {path: path.read_bytes() for path in workspace.root.rglob("*") if path.is_file()}


@pytest.mark.fast
def test_an_empty_workspace_says_what_to_do_next_and_stays_empty(open_page, workspace):
    page = open_page()
    shown = {path: page.read(path) for path in SCREENS}
    assert "afterword ingest logs.jsonl" in texts(shown["/"], "[data-empty] code")
    assert [path for path, html in shown.items() if not html.select("[data-empty]")] == ["/playground", "/run"]
    assert files_of(workspace) == {}


def test_no_get_changes_anything_and_logged_markup_stays_text(page, named, workspace):
    page.send_form("/decide", ids=named["markup"], review="pinned", reason=MARKUP)
    before = files_of(workspace)
    shown = [page.read(path) for path in (*SCREENS, "/versions?from=v0001&to=v0002")]
    shown += [page.read("/context", id=named["markup"]), page.read("/conversation", id=MARKUP)]
    shown += [page.read(path, search=MARKUP, tenant=MARKUP) for path in ("/contexts", "/interactions")]
    for path in ("/decide", "/edit", "/correct", "/answer", "/promote", "/rollback", "/undo"):
        assert page.get(path, params={"ids": named["fee"], "id": "v0001", "review": "rejected"}).status_code == 405
    assert files_of(workspace) == before
    assert [html.select("img, main script, [style], style") for html in shown] == [[]] * len(shown)
    assert sum(MARKUP in texts(html, ".logged") for html in shown) == 6


def test_the_overview_has_the_version_its_verdict_the_trends_and_the_measured_lift(page, app):
    page.change(
        """insert into store.hot_interactions (id, query, user_id, version, serving)
        select 'x' || n, 'q', 'u' || n, 'v0002', json_object('arm', if(n < 10, 'control', 'current'), 'control', 0.5)
        from range(20) as t(n)"""
    )
    page.change(
        "insert into store.hot_rewards select '', 'x' || n, if(n < 10, .25, 1), 1, 'score', true, '', n "
        "from range(20) t(n)"
    )
    html = page.read("/")
    [(verdict, calls)] = app.sql(
        "select verdict, summary ->> 'calls' from versions join runs on id = run_id where version = 'v0002'"
    )
    assert (html.h1["data-serving"], html.select_one("[data-verdict]")["data-verdict"]) == ("v0002", verdict)
    assert texts(html, ".tile b")[1:] == ["2", "45", "+0.75", f"{calls} calls"]
    assert len(html.select("svg.chart")) == 2 and html.select(".attention a[href='/review']")


def test_review_puts_the_most_asked_first_with_whole_texts_and_the_original_beside_what_is_shared(page, named):
    assert page.ids("/review") == [named["balance"], named["fee"]]
    assert LONG_ANSWER.strip() in map(str.strip, texts(page.read("/review"), "[data-side=shared] .logged"))
    page.change("update store.contexts set text = 'Is the order of Maria Okafor paid?' where id = ?", named["order"])
    card = page.read("/review", tab="private").select_one(f"[data-id={named['order']}]")
    assert texts(card, "[data-side=original] .logged")[0] == ORDER
    assert ["Okafor" in text for text in texts(card, "[data-side=shared] .logged")] == [False, True]


def test_contexts_are_searched_filtered_sorted_and_paged(page, app, named):
    served = "insert into store.hot_interactions (id, query, contexts) select ? || n, 'q', ? from range(?) as t(n)"
    for name, times in (("cheque", 100), ("order", 1)):
        page.change(served, name, json.dumps([{"id": named[name]}]), times)
    page.change("delete from store.utilities")
    for name, gain in (("cheque", 1), ("fee", -1)):
        page.change(
            "insert into store.utilities (context_id, interaction_id, scorer, setup, good_gain) "
            "values (?, 'i1', 'replay', '', ?)",
            named[name],
            gain,
        )
    for filters, expected in (
        ({"search": "BY CHEQUE"}, ["cheque"]),
        ({"search": "%"}, []),
        ({"kind": "instruction"}, []),
        ({"task": MARKUP}, ["markup"]),
        ({"tenant": "acme"}, []),
        ({"scope": "private", "order": "served"}, ["order", "markup"]),
        ({"status": "pending", "order": "utility"}, ["balance", "fee"]),
        ({"utility": "helps"}, ["cheque"]),
        ({"utility": "harms"}, ["fee"]),
        ({"served": "often"}, ["cheque"]),
        ({"served": "some", "order": "served"}, ["cheque", "order"]),
    ):
        assert page.ids("/contexts", **filters) == [named[name] for name in expected], filters
    paged = [name for number in (1, 2) for name in page.ids("/contexts", status="all", page=number)]
    assert sorted(paged) == [name for (name,) in app.sql("select id from contexts order by id")] and len(paged) > 20


def test_a_context_has_its_sources_trials_and_history(page, named):
    trial = {
        "unseen": {"tried": 9, "helped": 7, "harmed": 1},
        "evidence": [{"interaction_id": "order", "before": "a", "after": "b"}],
    }
    page.change(
        "update store.contexts set kind = 'instruction', details = ? where id = ?", json.dumps(trial), named["fee"]
    )
    html = page.read("/context", id=named["fee"])
    assert texts(html, "#trials .tile b") == ["0", "7", "1"] and texts(html, "#trials .logged") == [ORDER, "a", "b"]
    assert [source["data-source"] for source in html.select("[data-source]")] == ["fee"]
    assert len(html.select("#history .badge.pending")) == 1
    assert page.get("/context?id=ex-gone").status_code == 400


def test_a_conversation_has_its_tool_calls_and_each_steps_credit(page, app):
    html = page.read("/conversation", id="order")
    assert [turn["data-id"] for turn in html.select("[data-item]")] == ["call", "order"]
    assert texts(html, ".call code") == ['find_order {"number": 88231}']
    assert texts(html, "[data-feedback=tool_output] .logged") == ["paid"]
    credits = app.sql("select credit from credits where interaction_id in ('call', 'order') order by interaction_id")
    assert [(float(shown["data-credit"]),) for shown in html.select("[data-credit]")] == credits != []
    assert texts(page.read("/conversation", id="cheque", tenant=""), "[data-item] > .logged")[0] == CHEQUE


def test_interactions_are_found_by_words_user_outcome_and_cluster(page):
    page.change(
        "insert into store.failure_clusters (id, interactions, cost, outcome, run_id) "
        "values ('fc-1', ['i5', 'fee'], 1, '', '')"
    )
    assert page.ids("/interactions", tab="clusters") == ["fc-1"]
    for filters, expected in (
        ({"search": "maria-1"}, ["order", "call"]),
        ({"search": "THE FEE?"}, ["fee"]),
        ({"outcome": "bad"}, ["i5"]),
        ({"outcome": "unrated", "tenant": "acme"}, ["cheque"]),
        ({"cluster": "fc-1"}, ["fee", "i5"]),
    ):
        assert page.ids("/interactions", **filters) == expected, filters


def test_the_playground_composes_for_the_asker_and_answers_with_and_without_it(page, app, named, workspace):
    def chosen(html):
        return [card["data-chosen"] for card in html.select("[data-chosen]")]

    calls = len(app.endpoint.requests)
    own, other = (page.send_form("/playground", query=ORDER, user_id=user) for user in ("maria-1", "u2"))
    assert chosen(own) == [context.id for context in app.contexts(ORDER, user_id="maria-1")]
    assert (named["order"] in chosen(own), named["order"] in chosen(other)) == (True, False)
    assert len(app.endpoint.requests) == calls
    html = page.send_form("/playground", query=queries("pin", 1)[0], system="Route it.", ask="yes")
    assert texts(html, "[data-reply] .logged") == ["no idea", "pin"]
    sent = [[message["content"] for message in request["messages"]] for request in app.endpoint.requests[calls:]]
    assert texts(html, "#prompt .logged") in sent
    app.configure("[optimize]\ndaily_calls = 0\n")
    calls, html = len(app.endpoint.requests), page.send_form("/playground", query="And a loan?", ask="yes")
    assert (len(html.select("[data-capped]")), len(app.endpoint.requests)) == (2, calls)
    assert not any(path.stat().st_size for path in workspace.inbox.glob("*.jsonl"))


def test_two_versions_are_compared_as_on_the_command_line_with_the_answers_that_changed(page, app, cli):
    html, listed = page.read("/versions?from=1&to=2"), cli("versions", "--diff", 1, 2, "--json").json
    assert [row["data-added"] for row in html.select("[data-added]")] == [row["id"] for row in listed["added"]] != []
    [(changes,)] = app.sql("select gate -> 'changes' from store.versions where version = 'v0002'")
    shown = set(pairwise(texts(html, "#comparison td > .logged")))
    assert set() < {(change["before"], change["after"]) for change in json.loads(changes)} <= shown


def test_the_workspace_of_an_earlier_release_opens_with_its_reviews(open_page, workspace, tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/fixtures/warehouse10-inbox2-artifact1.tar.xz", tmp_path)
    assert open_page().read("/contexts", kind="instruction").select("[data-item] .badge.pass")
