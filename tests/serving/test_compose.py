import json

import pytest

import afterword
from afterword import InputError
from afterword.retrieval.encoder import OnnxEncoder
from tests.support.desk import CARD, answers, events

pytestmark = pytest.mark.fast


def test_prompt_passes_through_and_is_recorded_before_anything_is_published(workspace, load):
    aw = load()
    prompt = aw.compose("Where is my card?", user_id=7, id="trace-1")
    assert (prompt.messages, prompt.version) == ([{"role": "user", "content": "Where is my card?"}], None)
    assert aw.record(prompt, "Soon.") == "trace-1"
    [event] = events(workspace)
    assert (event["id"], event["user_id"], event["response"]) == ("trace-1", "7", "Soon.")


def test_prompt_carries_all_three_kinds_and_keeps_the_apps_own_messages(aw):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "My card has not come"}]
    prompt = aw.compose(chat)
    assert {context.kind for context in prompt.contexts} == {"document", "instruction", "example"}
    assert answers(prompt)[0] == CARD.response
    assert prompt.messages[0] == chat[0]
    assert chat[1] == {"role": "user", "content": "My card has not come"}


def test_each_exposure_is_logged_with_version_position_and_propensity(workspace, aw):
    prompt = aw.compose("My card has not come")
    aw.record(prompt, "Soon.")
    [event] = events(workspace)
    assert event["version"] == "v0001"
    logged = [(c["id"], c["position"], c["propensity"]) for c in event["contexts"]]
    assert logged == [(context.id, place, 1) for place, context in enumerate(prompt.contexts, start=1)]


def test_batch_gives_the_same_prompts_as_single_calls(aw):
    queries = ["My card has not come", "I want a new PIN, because somebody saw me type the old one"]
    assert [p.messages for p in aw.compose_many(queries)] == [aw.compose(query).messages for query in queries]
    assert aw.compose_many([]) == []


def test_short_follow_up_is_retrieved_with_its_history(aw):
    def chat(first):
        turns = ("user", first), ("assistant", "Let me see."), ("user", "And how long?")
        return [{"role": role, "content": content} for role, content in turns]

    assert answers(aw.compose(chat("I need to change my PIN")))[0] == "At any cash machine."
    assert answers(aw.compose(chat("My card has not come")))[0] == "It is in the post."


@pytest.mark.parametrize("query", ["", " ", "\ud83d", "{x} %s <|im_start|>", "card " * 50_000], ids=range(5))
def test_odd_text_is_composed_and_recorded(workspace, aw, query):
    aw.record(aw.compose(query, metadata={"odd": float("nan"), "set": {1}}), query)
    assert len(events(workspace)) == 1


def test_failure_while_composing_passes_the_query_on_and_is_logged(workspace, load, monkeypatch, caplog, desk):
    aw = load()
    monkeypatch.setattr(OnnxEncoder, "encode", lambda *_: 1 / 0)
    assert aw.compose("Hello").messages == [{"role": "user", "content": "Hello"}]
    assert "ZeroDivisionError" in aw.health()["problems"][0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda aw: aw.compose(None), "neither a string nor a list"),
        (lambda aw: aw.compose("q", user="u"), "`user` is not an option"),
        (lambda aw: aw.compose_many("q"), "takes a list"),
        (lambda aw: aw.record("id", "r"), "prompt that `compose` returned"),
        (lambda aw: aw.feedback("id", score=4), "scores run from 0 to 1"),
        (lambda aw: aw.feedback("id", score=float("nan")), "scores run from 0 to 1"),
        (lambda aw: aw.feedback("id", score=1, trusted="false"), "true or false"),
        (lambda aw: aw.feedback("id"), "empty"),
        (lambda aw: aw.add_document(" "), "no text"),
    ],
)
def test_wrong_call_names_its_cause_and_records_nothing(workspace, load, call, cause):
    with pytest.raises(InputError, match=cause):
        call(load())
    assert events(workspace) == []


def test_command_prints_the_contracts_json_and_records_nothing(workspace, cli, desk):
    prompt = cli("compose", "Where is my card?", "--json").json
    assert list(prompt) == ["id", "version", "messages", "contexts"]
    score = pytest.approx(1, abs=0.03)
    card = {"id": "card", "kind": "example", "text": CARD.text, "response": CARD.response, "sources": ["i1"]}
    assert prompt["contexts"][0] == card | {"score": score, "tool_calls": []}
    assert events(workspace) == []


def test_command_explains_each_choice(workspace, cli, desk):
    out = cli("compose", "Where is my card?", "--explain").out
    assert "1. example card: score" in out
    assert "similarity" in out
    assert "from i1" in out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_command_reads_a_file_however_it_was_saved(cli, tmp_path, encoding):
    path = tmp_path / "queries.jsonl"
    path.write_bytes('{"query": "caf\xe9"}\r\n\r\n{"query": "b", "id": 2}\r\n'.encode(encoding))
    first, second = map(json.loads, cli("compose", "--file", path, "--json").out.splitlines())
    assert (first["messages"][0]["content"], second["id"]) == ("caf\xe9", "2")


def test_command_names_the_broken_line_of_a_file(cli, tmp_path):
    path = tmp_path / "queries.jsonl"
    path.write_text('{"query": "a"}\n{"question": "b"}\n')
    result = cli("compose", "--file", path)
    assert (result.code, result.out) == (2, "")
    assert "queries.jsonl, line 2" in result.err


def test_record_with_history_keeps_its_query_and_its_system_prompt(load):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    whole = [{"role": "system", "content": "Be brief."}, *history, {"role": "user", "content": "Fees?"}]
    records = [{"query": "Fees?", "system": "Be brief.", "messages": given} for given in (history, whole[1:], whole)]
    assert [prompt.messages for prompt in load().compose_many(records)] == [whole] * 3


def test_a_mistyped_workspace_is_named_in_a_warning(tmp_path, caplog):
    with afterword.load(tmp_path / "worksapce") as aw:
        assert aw.compose("Where is my card?").contexts == []
    assert "worksapce does not exist yet" in caplog.text
