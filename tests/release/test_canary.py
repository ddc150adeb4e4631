import json

import pytest

import afterword
from tests.support.workspaces import select


def serving(workspace):
    with afterword.load(workspace.root) as aw:
        return aw.version, aw.health()["canary"]


def test_canary_is_sticky_and_keeps_its_users_as_it_grows(workspace, versions, traffic, cli):
    members = []
    for share in ("0.2", "50%"):
        assert cli("promote", "v0002", "--share", share).code == 0
        prompts = traffic(range(200), {"usual": 1, "other": 1})
        members.append({user for user, prompt in enumerate(prompts) if prompt.version == "v0002"})
    assert members[0] < members[1]
    assert (len(members[0]), len(members[1])) == pytest.approx((40, 100), abs=15)
    assert cli("promote", "2", "--json").json == {"version": "v0002", "share": 1, "baseline": "v0001"}
    assert serving(workspace) == ("v0002", None)
    assert select(workspace, "select share, outcome from canaries") == [(0.2, "resized"), (0.5, "promoted")]


@pytest.mark.parametrize(("chance", "verdict"), [(0.2, "rolled back"), (0.6, "undecided"), (1, "better")])
def test_only_a_clearly_worse_canary_is_rolled_back(workspace, versions, traffic, cli, chance, verdict):
    cli("promote", "v0002", "--share", "0.5")
    traffic(range(250), {"usual": 0.6, "other": chance})
    assert cli("watch", "--once", "--failures", 1000, "--json").json["canary"]["verdict"] == verdict
    gone = verdict == "rolled back"
    assert serving(workspace) == ("v0001", None if gone else {"version": "v0002", "share": 0.5})
    assert select(workspace, "select replaced from store.servings where action = 'rollback'") == [("v0002",)] * gone


def test_one_users_many_complaints_do_not_end_a_canary(versions, traffic, cli):
    cli("promote", "v0002", "--share", "0.5")
    prompts = traffic(range(100), {"usual": 0.8, "other": 0.8})
    traffic([next(user for user, prompt in enumerate(prompts) if prompt.arm == "canary")] * 150, {"other": 0})
    assert cli("watch", "--once", "--failures", 1000, "--json").json["canary"]["verdict"] == "undecided"


def test_share_of_nothing_ends_the_canary(workspace, versions, cli):
    cli("promote", "v0002", "--share", "0.5")
    assert cli("promote", "v0002", "--share", "0").code == 0
    assert select(workspace, "select outcome from canaries") == [("stopped",)]
    assert serving(workspace) == ("v0001", None)


@pytest.mark.parametrize("options", [(), ("--share", "0.1")])
def test_version_that_failed_the_gate_or_is_damaged_is_never_served(workspace, versions, cli, options):
    manifest = workspace.artifacts / "v0002" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"gate": "fail"}))
    assert cli("promote", "v0002", *options).code == 2
    manifest.write_text("{")
    assert cli("promote", "v0002", *options).code == 1
    assert serving(workspace) == ("v0001", None)


def test_wrong_promotions_name_their_cause(versions, cli):
    for arguments, cause in [
        (["v9"], "v0001, v0002"),
        (["../v0001"], "../v0001"),
        (["v2", "--share", "10"], "'10'"),
        (["v2", "--share", "nan"], "'nan'"),
        (["v1", "--share", "0.5"], "--no-publish"),
        (["v2", "--share", "0"], "afterword rollback"),
    ]:
        result = cli("promote", *arguments)
        assert (result.code, cause in result.err) == (2, True), result.err
