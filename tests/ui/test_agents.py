import json

import pytest

from afterword.core.errors import InputError
from afterword.core.tool_calls import arguments_of, name_of, tool_call
from afterword.tasks.ops.review.calls import TypedCall, as_typed, read_calls
from tests.support import shop
from tests.support.app import App, embeddings
from tests.support.fake_endpoint import fake_endpoint


@pytest.fixture
def app(workspace, endpoint, tmp_path):
    with fake_endpoint() as encoder:
        encoder.reply = embeddings
        app = App(workspace, endpoint, tmp_path, encoder)
        app.configure()
        app.log(shop.episodes(4, 2))
        app.optimize()
        yield app


def calls(html, within=""):
    return [shown.get_text() for shown in html.select(f"{within} .call code")]


def fields(form):
    values = {}
    for field in form.select("input, textarea"):
        values.setdefault(field["name"], []).append(field.get("value", field.get_text()))
    return values


@pytest.mark.parametrize(
    ("typed", "arguments"),
    [
        ("", {}),
        (
            "id = ZK1\ncount = 2\nurgent = true\nnote = a = b",
            {"id": "ZK1", "count": 2, "urgent": True, "note": "a = b"},
        ),
        ('zip = 01234\nv = 1.10\nx = NaN\nid = "7"', {"zip": "01234", "v": "1.10", "x": "NaN", "id": "7"}),
        ('to = {"town": "Köln"}\ntext = "a\\nb"\nblank = ""', {"to": {"town": "Köln"}, "text": "a\nb", "blank": ""}),
        ('{"a=b": 1}', {"a=b": 1}),
    ],
)
def test_arguments_are_typed_as_they_are_shown(typed, arguments):
    call = tool_call("find", arguments)
    assert (read_calls([TypedCall("find", typed), TypedCall("", "")]), as_typed(call)) == ((call,), ("find", typed))


@pytest.mark.parametrize("typed", [("", "a = 1"), ("two words", ""), ("f", "a"), ("f", "a=1\na=2"), ("f", '{"a=": 1')])
def test_a_call_that_cannot_be_read_is_refused(typed):
    with pytest.raises(InputError):
        read_calls([TypedCall(*typed)])


def test_an_examples_call_is_shown_edited_served_and_put_back(page, app, cli):
    stored = "select tool_calls, details ->> 'state', details -> 'tools', status from contexts where id = ?"
    example = cli("review", "list", "--search", '"name": "cancel_order"', "--json").json[0]
    [call], before = example["tool_calls"], app.sql(stored, example["id"])
    order, arguments = arguments_of(call)["order_id"], call["function"]["arguments"]
    assert arguments in cli("review", "show", example["id"]).out and "call cancel_order" in cli("review", "list").out
    assert "<b>cancel_order</b>" in next(app.workspace.reports.glob("*.html")).read_text()
    assert cli("review", "edit", example["id"], "--text", "Cancel it").code == 2

    form = fields(page.read("/context", id=example["id"]).select_one("[action='/edit']"))
    assert (form["tool"], form["arguments"]) == (["cancel_order", ""], [f"order_id = {order}", ""])
    form |= {"back": "/contexts?search=refund", "arguments": [f"order_id = {order}\r\nrefund = true", ""]}
    edited, wanted = page.send_form("/edit", **form), {"order_id": order, "refund": True}
    assert calls(edited) == [f"cancel_order {json.dumps(wanted)}"]
    [(lookup, looks_up)] = app.sql("select id, tool_calls from contexts where contains(tool_calls, 'get_') limit 1")
    page.send_form("/decide", ids=lookup, review="approved")
    app.optimize()
    assert app.sql("select tool_calls, review from contexts where id = ?", lookup) == [(looks_up, "approved")]
    with app.load() as aw:
        offered = [aw.compose(shop.looked_up(0), tools=tools).contexts for tools in (shop.TOOLS, shop.TOOLS[:1])]
    [served], [] = ([context for context in found if "refund" in context.action] for found in offered)
    assert (list(map(arguments_of, served.tool_calls)), served.details["state"]) == ([wanted], True)
    assert served.text == example["text"]

    reworded = cli("review", "edit", served.id, "--response", "One moment.", "--json").json
    assert app.sql(stored, *reworded["ids"]) == [(json.dumps(served.tool_calls), *before[0][1:])]
    page.send_form("/undo", id=reworded["decision"])
    page.undo(edited)
    page.store()
    assert (app.sql(stored, example["id"]), page.ids("/contexts", search="refund")) == (before, [])


def test_a_blamed_step_is_replayed_with_tools_and_corrected_with_a_call(page, app, cli):
    [(step, blame, better)] = app.sql(
        "select interaction_id, blame, better_interaction_id from steps where response = ? order by all limit 1",
        shop.EXCUSE,
    )
    card = page.read("/conversation", id=step).select_one("#chosen")
    assert float(card.select_one("[data-blame]")["data-blame"]) == blame > 0
    assert (
        page.read(card.select_one("[data-better]")["href"].partition("#")[0]).select_one("#chosen")["data-id"] == better
    )

    app.endpoint.reply = lambda request: shop.next_action(request, heeds=str)
    playground = card.select_one("[href^='/playground']")["href"]
    form = fields(page.read(playground).select_one("form"))
    html = page.send_form(playground, **form, ask="yes")
    assert [tool["function"]["name"] for tool in app.endpoint.requests[-1]["tools"]] == ["cancel_order", "get_order"]
    assert [len(calls(html, f"[data-reply={side}]")) for side in ("without", "with")] == [0, 1]
    assert "cancel_order" not in page.send_form(playground, tools=json.dumps(shop.TOOLS[:1])).select_one("#prompt").text

    form = fields(card.select_one("[action='/correct']")) | {"tool": ["cancel_order"]}
    refused = page.send_form("/correct", 400, **form | {"arguments": ["ZK1"]})
    assert fields(refused.select_one("#chosen form"))["arguments"] == ["ZK1", ""]
    waiting = page.send_form("/correct", **form | {"arguments": ["order_id = ZK1"]})
    cli("review", "correct", step, "--call", "get_order", "order_id=ZK2")
    assert calls(waiting, "[data-feedback=correction]") == ['cancel_order {"order_id": "ZK1"}']
    assert calls(page.read("/conversation", id=step), "[data-feedback=correction]")[1:] == [
        'get_order {"order_id": "ZK2"}'
    ]
    unchanged = fields(page.read("/conversation", id=better).select_one("#chosen [action='/correct']"))
    assert page.send_form("/correct", 400, **unchanged).select("#chosen [name=tool][value=cancel_order]")
    added = cli("review", "add", "--text", "Where is it?", "--call", "get_order", "--json").json["ids"]
    assert list(map(name_of, cli("review", "show", *added, "--json").json["context"]["tool_calls"])) == ["get_order"]
