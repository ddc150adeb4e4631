"""Whose a row is, who may see it, and who gave its feedback."""

import pytest

import afterword
from afterword.tasks.ingest.stage import drain_inbox

HI = {"query": "Hi", "response": "Hello"}
RESTRICTED = "select serving ->> '$.groups[*]', visible_to from store.interactions join interactions using (id)"
SPELLINGS = [["legal", "hr"], "hr, legal", "hr;legal", "legal|hr", '["hr","legal"]', "['hr', 'legal']", "{hr,legal}"]
TURNS = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]


@pytest.mark.parametrize("options", [{}, {"timezone": "Europe/Paris"}], ids=["sql", "python"])
def test_groups_and_tenants_are_read_wherever_they_stand(ingest, rows, options):
    given = [{"groups": cell} for cell in SPELLINGS] + [{"metadata": {"groups": cell}} for cell in SPELLINGS]
    log = [HI | one | {"metadata": one.get("metadata", {}) | {"tenant": "acme"}} for one in given]
    log += [{"messages": TURNS, "groups": ["hr", "legal"], "metadata": {"tenantId": "acme"}}]
    assert ingest(log, **options).loaded == 16
    assert rows(RESTRICTED) == [(["hr", "legal"], ["hr", "legal"])] * 16
    assert rows("select distinct tenant from interactions") == [("acme",)]
    assert ingest(log, "copy.jsonl", **options).loaded == 0


def test_cells_as_people_type_them(ingest, rows):
    ingest('Query,Groups,metadata.tenant\na,"hr, legal",7\nb,,\nc,N/A,NULL\nd,[],acme\n', "log.csv")
    expected = [("a", ["hr", "legal"], "7"), ("b", None, None), ("c", None, None), ("d", None, "acme")]
    assert rows("select query, visible_to, tenant from interactions") == expected


def test_groups_that_are_given_later_restrict_the_loaded_rows(ingest, rows):
    ingest([HI | {"id": "a"}])
    assert ingest([HI | {"id": "a"}], set={"groups": "hr"}).duplicates == 1
    ingest([HI | {"id": "b", "team": "legal"}], "other.jsonl", map={"groups": "team"})
    assert rows("select id, visible_to from interactions order by id") == [("a", ["hr"]), ("b", ["legal"])]


@pytest.mark.parametrize("step", [1, -1], ids=["log first", "log last"])
def test_feedback_and_kpis_follow_a_tenant_in_metadata(ingest, rows, step):
    files = {
        "log.jsonl": [HI | {"id": "a", "session_id": "s", "score": 1, "metadata": {"tenant": "acme"}}],
        "feedback.jsonl": [{"interaction_id": "a", "score": 0}],
        "kpis.jsonl": [{"name": "sales", "value": 5, "session_id": "s"}],
    }
    for name in list(files)[::step]:
        ingest(files[name], name)
    assert [ingest(content, f"again/{name}").loaded for name, content in files.items()] == [0, 0, 0]
    assert rows("select tenant from outcomes union all select tenant from kpis") == [("acme",)] * 3


def test_feedback_on_an_id_that_two_tenants_use_lands_on_neither(ingest, rows):
    ingest([HI | {"id": "a", "metadata": {"tenant": name}} for name in ("acme", "globex")])
    ingest([{"interaction_id": "a", "score": 0}], "feedback.jsonl")
    assert rows("select tenant from outcomes") == [(None,)]


def test_an_app_names_owners_in_metadata_but_cannot_make_a_row_public(workspace, new_run, rows):
    with afterword.load(workspace.root) as app:
        metadata = {"tenant": "acme", "groups": "hr, legal", "public": True}
        app.feedback(app.record(app.compose("Hi"), "Hello", metadata=metadata), score=1, trusted=True)
        app.add_document("Salaries", metadata=metadata)
    drain_inbox(new_run())
    assert rows("select tenant, visible_to, public from interactions") == [("acme", ["hr", "legal"], False)]
    assert rows("select tenant, vouched from outcomes") == [("acme", True)]
    assert rows("select tenant, groups from documents") == [("acme", ["hr", "legal"])]


def test_only_the_operator_makes_rows_public_and_can_take_it_back(ingest, rows):
    log = [HI | {"public": True}, {"id": "c", "messages": TURNS}]
    for public, expected in [(None, False), (True, True), (None, True), (False, False)]:
        ingest(log, public=public)
        assert rows("select public from interactions") == [(expected,)] * 3


@pytest.mark.parametrize("options", [{}, {"timezone": "Europe/Paris"}], ids=["sql", "python"])
def test_feedback_knows_its_giver_and_whether_it_was_vouched_for(ingest, rows, options):
    ingest([HI | {"id": "a", "user_id": "ann", "score": 1}, HI | {"id": "b", "score": 1, "trusted": True}], **options)
    given = [{"userId": "bob"}, {"trusted": True}, {"trusted": False, "metadata": {"user_id": 7}}]
    ingest([{"interaction_id": "a", "score": 0} | one for one in given], "feedback.jsonl", **options)
    expected = [("ann", False), (None, True), ("bob", False), (None, True), ("7", False)]
    assert rows("select given_by, vouched from outcomes") == expected


def test_stored_rows_get_their_owners_and_are_not_loaded_again(stored_earlier, ingest, rows):
    name = "ecc4cc029c8d4c76eda16485b1c37b40"
    call = HI | {"session_id": "s", "user_id": "ann"}
    row = {"id": name, "fingerprint": int(name, 16), "format": "native"}
    stored_earlier(
        interactions=[call | row | {"metadata": {"groups": ["hr"], "tenant": "acme"}}],
        outcomes=[
            row | {"id": f"inline:{name}", "interaction_id": name, "score": 1},
            {"id": "o", "interaction_id": name, "score": 0, "metadata": {"user_id": "bob"}},
        ],
        kpis=[{"id": "k", "name": "sales", "value": 5, "session_id": "s"}],
    )
    assert ingest([call | {"score": 1, "trusted": True, "groups": ["hr"], "metadata": {"tenant": "acme"}}]).loaded == 0
    assert rows("select tenant, visible_to from interactions") == [("acme", ["hr"])]
    assert rows("select tenant, given_by, vouched from outcomes") == [("acme", "ann", True), ("acme", "bob", False)]
    assert rows("select tenant from kpis") == [("acme",)]


def test_redaction_does_not_make_one_of_two_tenants_or_groups(ingest, rows):
    ingest([HI | {"metadata": {"tenant": name, "groups": [name]}} for name in ("a@x.com", "b@x.com")], redact=True)
    assert rows("select tenant, visible_to from interactions") == [("a@x.com", ["a@x.com"]), ("b@x.com", ["b@x.com"])]
