from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM

from afterword.tasks.models.backend import Continuation, Request
from afterword.tasks.models.local import local_backend
from benchmarks.learning.plain_scoring import PlainScorer
from tests.support.servers import CHAT_MODEL


def ask(text):
    return [{"role": "user", "content": text}]


@pytest.mark.slow
def test_scores_from_a_prefix_tree_equal_the_stock_models_one_at_a_time():
    shown = [*ask("I lost my card"), {"role": "assistant", "content": "lost_card"}]
    asked = ("It was stolen", "Nice day", "Is it somewhere at home? " * 12, "Or did I leave it in the shop? " * 9)
    pairs = [Continuation([*shown, *ask(query)], answer) for query in asked for answer in ("lost_card", "hello")]
    together, plain = dict(local_backend(CHAT_MODEL).score(pairs)), PlainScorer(CHAT_MODEL)
    for number, pair in enumerate(pairs):
        assert together[number].per_token == pytest.approx(plain.score(pair), rel=0.05, abs=0.05)


@pytest.mark.slow
def test_a_local_batch_answers_each_prompt_and_reports_one_too_long():
    prompts = ["What is the capital of France?", "Tell me please, what is the capital city of Italy?", "x " * 9000]
    replies = dict(local_backend(CHAT_MODEL).generate([Request(ask(prompt), 12) for prompt in prompts]))
    assert ("Paris" in replies[0].text, "Rome" in replies[1].text, replies[2].finish) == (True, True, "overflow")


@pytest.mark.slow
def test_answers_that_end_at_different_times_are_those_of_one_uninterrupted_pass(monkeypatch):
    prompts = ["Tell a long story.", "What is 1 + 1? Reply with a number.", "What is the capital of France?"]
    requests = [Request(ask(prompt), 15) for prompt in prompts]
    backend = local_backend(CHAT_MODEL)
    monkeypatch.setattr(backend, "_model", AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32"))
    shrinking = dict(backend.generate(requests))
    monkeypatch.setattr("afterword.tasks.models.local._STRIDE", 15)
    assert shrinking == dict(backend.generate(requests))
    assert (shrinking[0].finish, shrinking[0].completion_tokens, shrinking[2].finish) == ("length", 15, "stop")


def test_a_real_server_generates_and_is_found_unable_to_score(new_run, chat_server):
    run = new_run(f'[models.target]\nmodel = "{chat_server.model}"\nbase_url = "{chat_server.base_url}"\ntimeout = 200')
    llm = replace(run, budget=5).models.target
    assert "Paris" in llm.generate([ask("What is the capital of France?")], max_tokens=12)[0].text
    assert not llm.can_score()
