from tests.learning.app import rated


def publish(app, *topics):
    for topic in topics:
        app.log(rated(2, topics=[topic]))
        app.optimize()


def test_rollback_serves_the_earlier_version_and_the_next_run_leaves_it(app, cli):
    publish(app, "cards", "pin")
    assert cli("rollback", "--json").json == {"serving": "v0001", "replaced": "v0002"}
    assert app.optimize().serving == "v0001"
    assert [(v["version"], v["serving"]) for v in cli("versions", "--json").json] == [("v0001", True), ("v0002", False)]


def test_rollback_passes_over_damaged_and_rolled_back_versions(app, cli):
    publish(app, "cards", "pin", "rates")
    cli("rollback")
    publish(app, "loans")
    (app.workspace.artifacts / "v0002" / "manifest.json").write_text("{")
    assert cli("rollback", "--json").json["serving"] == "v0001"
    assert "cannot be loaded" in cli("versions").out


def test_rollback_without_an_earlier_version_changes_nothing(app, cli):
    publish(app, "cards")
    result = cli("rollback")
    assert (result.code, "no earlier version" in result.err) == (1, True)
    assert cli("rollback", "../x").code == 2
    assert app.answer("Where is my card?") == "cards"


def test_no_publish_stores_a_version_that_the_next_run_serves(app):
    app.log(rated(2))
    stored = app.optimize(publish=False)
    assert (stored.status, stored.version, stored.serving) == ("stored", "v0001", None)
    assert app.optimize().serving == "v0001"


def test_diff_lists_what_a_version_added(app, cli):
    publish(app, "cards", "pin")
    difference = cli("versions", "--diff", "v0001", "v0002", "--json").json
    assert ({c["response"] for c in difference["added"]}, difference["removed"], difference["kept"]) == ({"pin"}, [], 2)


def test_old_artifacts_are_pruned_and_their_names_not_used_again(app):
    app.configure("[optimize]\nkeep_versions = 3\n")
    publish(app, "cards", "pin", "rates", "loans", "cards")
    assert sorted(path.name for path in app.workspace.artifacts.glob("v*")) == ["v0003", "v0004", "v0005"]
