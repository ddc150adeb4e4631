import pytest

from afterword.tasks.ops.review.waiting import waiting_decisions
from afterword.ui.access import KEY_VARIABLE, Access


@pytest.mark.fast
def test_another_address_needs_the_pages_own_key(cli, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("AFTERWORD_API_KEY", "what every app holds")
    result = cli("ui", "--host", "0.0.0.0")
    assert (result.code, KEY_VARIABLE in result.err) == (2, True)
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    assert Access.for_host("0.0.0.0").key == "secret"


def test_another_site_can_neither_read_nor_decide(page, named):
    form = {"ids": named["fee"], "review": "approved"}
    assert page.get("/review", headers={"Host": "other.example:8800"}).status_code == 403
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert page.post("/decide", data=form, headers=headers).status_code == 403
    assert waiting_decisions(page.site.workspace) == []
    for back in ("//other.example", "https://other.example", "/\\other.example", "/\t/other.example"):
        own = {"Origin": "http://127.0.0.1:8800"}
        response = page.post("/decide", data=form | {"back": back}, headers=own, follow_redirects=False)
        assert response.headers["location"].startswith("/?decided=")
    policies = {page.get(path).headers["content-security-policy"] for path in ("/review", "/nowhere", "/context")}
    assert [policy.startswith("default-src 'none'") and "unsafe" not in policy for policy in policies] == [True]


def test_with_a_key_only_those_who_sign_in_are_served_and_under_their_own_name(app, open_page, named):
    page, form = open_page(Access("secret")), {"ids": named["fee"], "review": "approved"}
    for html in (page.read("/review"), page.send_form("/decide", **form)):
        assert html.select("[type=password]") and not html.select("[data-id]")
    assert "Robin" not in page.put("/sign-in").text
    assert page.send_form("/sign-in", 400, back="/sign-in", name="Zoë", key="wrong").select("[name=name][value=Zoë]")
    assert not page.send_form("/sign-in", back="/review", name="Zoë", key="wrong").select("[data-id]")
    page.send_form("/sign-in", name="Zoë", key="secret")
    page.send_form("/decide", **form)
    assert [decision.reviewer for decision in waiting_decisions(app.workspace)] == ["Zoë"]
