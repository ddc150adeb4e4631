import json
import random
import re
from zlib import crc32

import numpy as np
import pytest
from openai import OpenAI

from afterword.core.steps import Action, Step
from afterword.retrieval.artifact import Artifact
from afterword.tasks.learn.instructions.edits import plain_rules
from tests.support.app import TOPICS, embeddings, queries, rated
from tests.support.fake_endpoint import is_for_writer

SLOTS = {"day": "on {}", "city": "from {}", "amount": "for {} euros"}
CITIES = [start + end for start in ("Os", "Li", "Pu", "Ro", "Ga", "Mi") for end in ("lo", "ma", "ne", "ri", "va")]
VALUES = {"day": ["Monday", "Friday", "Sunday"], "city": CITIES, "amount": ["15", "40", "75"]}
ANY_JSON = {"type": "json_object"}
PIN = TOPICS["pin"][0]


def calls(per_topic, *, skip=0, topics=TOPICS, **fields):
    """The encoder knows a query's topic, and nothing of the slots that it fills."""
    rows = []
    for row in rated(per_topic, skip=skip, topics=topics):
        chance = random.Random(row["query"])
        filled = {slot: chance.choice(VALUES[slot]) for slot in SLOTS if chance.random() < 0.5}
        query = " ".join([row["query"], *(SLOTS[slot].format(value) for slot, value in filled.items())])
        rows.append({**row, "query": query, "response": json.dumps({"queue": row["response"], **filled}), **fields})
    return rows


def renamed(row, old, new):
    return row["response"].replace(f'"{old}"', f'"{new}"')


def keys_served(app, query, **options):
    return [sorted(json.loads(context.response)) for context in app.contexts(query, **options)]


def shape_models(app):
    folder = app.workspace.artifacts / (app.workspace.artifacts / "CURRENT").read_text().strip()
    return Artifact.load(folder).retriever.indexes["example"].suitability.models


def schema(**properties):
    rules = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": rules}}


@pytest.mark.fast
def test_examples_have_the_keys_that_the_query_calls_for_and_none_that_lost_one(app):
    rows = calls(60)
    spoiled = [row for row in rows if '"city"' in row["response"]][::4]
    for row in spoiled:
        row["response"] = re.sub(r', "city": "\w+"', "", row["response"])
    app.log(rows, public=True)
    summary = app.optimize()
    assert summary.answer_kinds == {"": "json"} and ">json<" in summary.report.read_text()
    assert keys_served(app, f"{PIN} on Tuesday from Quito") == [["city", "day", "queue"]] * 4
    with app.load() as aw:
        prompt = aw.compose(f"Well, {PIN}")
    assert prompt.messages[-3]["content"] == (served := prompt.contexts)[0].text
    assert [json.loads(context.response) for context in served] == [{"queue": "pin"}] * 4
    assert {context.text for context in served}.isdisjoint(row["query"] for row in spoiled)
    app.configure("[tuning]\nshapes = false\n")
    app.optimize(force=True)
    assert keys_served(app, f"{PIN} on Tuesday from Quito") != [["city", "day", "queue"]] * 4


def test_examples_of_code_have_the_operators_that_the_query_calls_for(app):
    endings = {"newest first": "--sort=time", "with hidden ones": "-A", "as a tree": "-R"}
    rows = [
        {**row, "query": f"{row['query']} in box{n}, {said}", "response": f"ls {flag} box{n}"}
        for n, (row, (said, flag)) in enumerate(zip(rated(21), [*endings.items()] * 28, strict=True))
    ]
    app.log(rows, public=True)
    assert app.optimize().answer_kinds == {"": "code"}
    assert [context.response.split()[1] for context in app.contexts(f"{PIN} in attic, as a tree")] == ["-R"] * 4


@pytest.mark.real_encoder
def test_examples_of_prose_follow_what_is_asked_and_not_the_noun(app):
    talk = {
        "Send us a photo of the {}, and we will replace it.": ["The {} arrived broken", "My {} has a crack"],
        "You can return the {} within 30 days.": ["Can I return my {}?", "I no longer want my {}"],
        "Track your {} in the app.": ["When will my {} come?", "My {} is late"],
    }
    nouns = ["wardrobe", "sofa", "lamp", "desk", "mattress", "bookcase", "mirror", "rug", "armchair", "dresser"]
    pairs = [(asked.format(n), reply.format(n)) for reply, ways in talk.items() for asked in ways for n in nouns]
    app.log([{"query": query, "response": reply, "score": 1} for query, reply in pairs], public=True)
    app.optimize()
    assert ["photo" in context.response for context in app.contexts("My wardrobe came broken")] == [True] * 4


def test_a_correction_is_served_for_its_own_query_whatever_shape_is_predicted(app):
    odd = {"query": f"{PIN} on Monday", "response": '{"queue": "pin", "day": "Monday"}', "correction": '{"call": 1}'}
    app.log([*calls(30), odd], public=True)
    app.optimize()
    assert app.answer(odd["query"]) == odd["correction"]


@pytest.mark.fast
def test_each_tenant_has_its_own_model_which_holds_no_private_word_and_goes_with_the_tenant(app, cli):
    ours = [{**row, "tenant": "a", "user_id": f"u{n % 10}"} for n, row in enumerate(calls(20))]
    for row in ours[::10]:
        row["query"] += " quokka"
    theirs = [{**row, "tenant": "b", "response": renamed(row, "day", "when")} for row in calls(20)]
    app.log(ours + [{**row, "user_id": f"v{n % 10}"} for n, row in enumerate(theirs)])
    app.optimize()
    assert [keys_served(app, f"{PIN} on Friday", tenant=t)[0] for t in "ab"] == [["day", "queue"], ["queue", "when"]]
    features = np.concatenate([model.word_features for model in shape_models(app)])
    assert [crc32(f"word {word}".encode()) in features for word in ("euros", "quokka")] == [True, False]
    assert cli("forget", "--yes", "--tenant", "a", "--user", *(f"u{n}" for n in range(10))).code == 0
    assert len(shape_models(app)) == 1
    assert keys_served(app, f"{PIN} on Friday", tenant="b")[0] == ["queue", "when"]


def copies_the_commoner_key(answers, right, wrong):
    def reply(request):
        *earlier, asked = (message["content"] for message in request["messages"])
        name = max((right, wrong), key=lambda key: sum(f'"{key}"' in text for text in earlier))
        return re.sub(f'"({right}|{wrong})"', f'"{name}"', answers.get(asked, "{}"))

    return reply


def test_replay_on_a_few_corrections_undoes_a_mistake_that_the_log_repeats_and_the_gate_lets_it(app):
    rows = calls(90, topics=["pin", "cards"])
    app.endpoint.reply = copies_the_commoner_key({row["query"]: row["response"] for row in rows}, "day", "when")
    for number, row in enumerate(row for row in rows if '"day"' in row["response"]):
        if number % 5:
            row |= {"response": renamed(row, "day", "when"), **({"correction": row["response"]} if number < 6 else {})}
    app.configure("[tuning]\nlayout = false\n[gate]\nmin_sessions = 10\n")
    app.log(rows[:150], public=True)
    app.optimize(budget=0)
    assert keys_served(app, f"Well, {PIN} on Friday")[0] == ["queue", "when"]
    app.log(rows[150:], public=True)
    assert app.optimize(budget=250).status == "published"
    assert keys_served(app, f"Well, {PIN} on Friday")[0] == ["day", "queue"]


def test_corrections_to_a_rarer_shape_that_its_queries_call_for_leave_the_usual_shape_alone(app):
    rows = calls(60, topics=["pin", "cards"])
    for number, row in enumerate(row for row in rows if '"day"' in row["response"]):
        if number % 4 == 0:
            weekly = renamed(row, "day", "repeat")
            row |= {"correction": weekly} if number < 12 else {"response": weekly}
            row["query"] = re.sub(r" on (\w+day)", r" every \1", row["query"])
    app.endpoint.reply = copies_the_commoner_key({row["query"]: row["response"] for row in rows}, "repeat", "day")
    app.configure("[tuning]\nlayout = false\n")
    app.log(rows, public=True)
    app.optimize(budget=150)
    assert keys_served(app, f"Well, {PIN} on Friday")[0] == ["day", "queue"]
    assert keys_served(app, f"Well, {PIN} every Friday")[0] == ["queue", "repeat"]


@pytest.mark.parametrize("is_new", [True, False])
def test_a_convention_goes_to_the_queries_of_earlier_successes_only_if_none_came_after_it(app, is_new):
    def reply(request):
        asked, _, guidance = request["messages"][-1]["content"].partition("\n\n")
        return "" if is_for_writer(request) else (right if '"EUR"' in guidance else wrong).get(asked, "{}")

    rows = calls(72, topics=["pin"])
    wrong = {row["query"]: row["response"] for row in rows}
    right, app.endpoint.reply = {query: f'{text[:-1]}, "currency": "EUR"}}' for query, text in wrong.items()}, reply
    for row in rows[-30:] if is_new else rows[::3]:
        row |= {"score": 0, "correction": right[row["query"]]}
    app.configure("[tuning]\nlayout = false\n")
    app.log(rows, public=True)
    app.optimize(budget=400)
    served = [context.text for context in app.contexts(rows[1]["query"], "instruction")]
    assert ['"currency": "EUR"' in text for text in served] == [True] * is_new


@pytest.mark.parametrize(
    ("wrong", "right", "named", "unnamed"),
    [
        ('{{"city": "{}"}}', '{{"town": "{}"}}', ['"town"', '"city"'], []),
        ("select a + {}", "select a || {}", ["||", "+"], ["select"]),
        ("We have {}. Cheers!", "We have {}.", ["Cheers"], ["We"]),
        ("{} में है", "{} में हैं", ["हैं in place of है"], ["में"]),
    ],
)
def test_a_plain_rule_names_the_edit_that_corrections_share_and_none_of_their_values(wrong, right, named, unnamed):
    steps = [Step("", "", Action(right.format(city)), Action(wrong.format(city))) for city in CITIES[:3]]
    [rule, form] = plain_rules(steps)
    assert form.endswith(re.sub(r'"?Oslo"?', "...", right.format("Oslo")))
    assert all(text in rule for text in named) and not any(text in rule for text in unnamed + CITIES)


def test_the_writer_sees_one_stand_in_for_a_value_that_both_answers_have(app):
    rows = rated(20, topics=["pin"], score=0)
    for number, row in enumerate(rows, start=48210):
        row["query"] += f" for card {number}"
        row |= {"response": f'{{"card": {number}, "day": 1}}', "correction": f'{{"card": {number}, "when": 1}}'}
    app.endpoint.reply = lambda _: "{}"
    app.log(rows)
    app.optimize(budget=150)
    shown = next(r for r in app.endpoint.requests if is_for_writer(r))["messages"][-1]["content"]
    wrong, right = (re.findall(rf'{side}: <answer>{{"card": (\d+)', shown) for side in ("Wrong", "Right"))
    assert wrong == right != [] and not re.search(r"482[12]\d", shown)


def test_a_plain_rule_gives_the_pattern_of_figures_and_never_a_placeholder():
    days = [Step("", "", Action(f"due 2026-0{n}-1{n}"), Action(f"due 1{n}/0{n}/2026")) for n in range(1, 4)]
    assert "NNNN-NN-NN in place of NN/NN/NNNN" in plain_rules(days)[0]
    masked = [Step("", "", Action(f"It is in {city}."), Action(f"[NAME] It is in {city}.")) for city in CITIES[:3]]
    assert "[NAME]" not in str(plain_rules(masked))


@pytest.mark.parametrize("days", [VALUES["day"], CITIES], ids=["closed", "open"])
def test_later_corrections_of_queries_that_ask_for_something_else_outdate_no_success(app, days):
    def reply(request):
        asked, _, guidance = request["messages"][-1]["content"].partition("\n\n")
        said = json.dumps({"queue": "pin", "repeat" if '"repeat"' in guidance else "day": asked.split()[-1]})
        return "" if is_for_writer(request) else said

    rows, app.endpoint.reply = rated(72, topics=["pin"]), reply
    for number, row in enumerate(rows):
        day = days[number % len(days)]
        row["query"] += f" on {day}" if number < 42 else f" every {day}"
        row["response"] = json.dumps({"queue": "pin", "day": day})
        row |= {} if number < 42 else {"score": 0, "correction": renamed(row, "day", "repeat")}
    app.configure("[tuning]\nlayout = false\n")
    app.log(rows, public=True)
    app.optimize(budget=400)
    assert [row["query"] for row in rows[:42:6] if app.contexts(row["query"], "instruction")] == []
    assert days != CITIES or keys_served(app, f"Well, {PIN} on Friday")[0] == ["day", "queue"]


def test_a_convention_that_many_answers_share_becomes_an_instruction_for_other_topics_too(app):
    rule = 'Always add "currency": "EUR".'

    def reply(request):
        asked, _, guidance = request["messages"][-1]["content"].partition("\n\n")
        return rule if is_for_writer(request) else (right if rule in guidance else wrong).get(asked, "{}")

    rows = [row for row in calls(16, topics=["pin", "cards", "rates"]) if '"amount"' in row["response"]]
    wrong = {row["query"]: row["response"] for row in rows}
    right, app.endpoint.reply = {query: f'{text[:-1]}, "currency": "EUR"}}' for query, text in wrong.items()}, reply
    app.log([{**row, "score": 0, "correction": right[row["query"]]} for row in rows], public=True)
    [cluster] = app.optimize(budget=400).clusters
    assert cluster.instruction == rule and len(cluster.interactions) > len(rows) * 2 / 3
    assert '"currency"' in next(r for r in app.endpoint.requests if is_for_writer(r))["messages"][-1]["content"]
    assert [context.text for context in app.contexts(f"{PIN} for 9 euros", "instruction")] == [rule]


@pytest.mark.parametrize("harms_others", [True, False])
def test_a_convention_is_learned_by_a_model_that_errs_besides_and_keeps_off_the_queries_it_harms(app, harms_others):
    def reply(request):
        asked, _, guidance = request["messages"][-1]["content"].partition("\n\n")
        if asked not in corrected:
            return "{}" if guidance and harms_others else logged.get(asked, "")
        return (corrected if '"charge"' in guidance else logged)[asked].replace('"pin"', '"cards"')

    def embed(request):
        """Queries with an amount are near the others, and can be told from them."""
        found = embeddings(request)
        for row, text in zip(found["data"], request["input"], strict=True):
            row["embedding"] = [1, 0.3 * ("euros" in text), *(0.2 * value for value in row["embedding"][2:])]
        return found

    rows, app.encoder.reply = calls(90, topics=["pin"]), embed
    logged, app.endpoint.reply = {row["query"]: row["response"] for row in rows}, reply
    corrected = {row["query"]: renamed(row, "amount", "charge") for row in rows if '"amount"' in row["response"]}
    for row in (row for row in rows if row["query"] in corrected):
        row |= {"score": 0, "correction": corrected[row["query"]]}
    app.configure("[tuning]\nlayout = false\n")
    app.log(rows, public=True)
    [cluster] = app.optimize(budget=400).clusters
    assert '"charge"' in cluster.instruction
    assert bool(app.contexts(next(query for query in logged if query not in corrected), "instruction")) != harms_others


def test_two_conventions_that_replace_the_same_key_are_learned_apart(app):
    names, app.endpoint.reply = {"pin": "charge", "rates": "price"}, lambda request: "{}"
    rows = [
        row | {"score": 0, "correction": renamed(row, "amount", name)}
        for topic, name in names.items()
        for row in calls(50, topics=[topic])
        if '"amount"' in row["response"]
    ]
    app.log([row | {"id": row["query"]} for row in rows], public=True)
    topic_of = {row["query"]: json.loads(row["response"])["queue"] for row in rows}
    topics = [{topic_of[name] for name in cluster.interactions} for cluster in app.optimize(budget=400).clusters]
    assert sorted(map(list, topics)) == [["pin"], ["rates"]]


@pytest.mark.parametrize("trusted_check", [True, False])
def test_an_unusual_answer_is_doubted_unless_a_trusted_check_proved_it(app, trusted_check):
    asked, unusual = f"{PIN} from Oslo on Monday", '{"queue": "pin"}'
    app.log(calls(60), public=True)
    if trusted_check:
        drafts = iter(["{}", unusual])
        with app.load() as aw:
            aw.answer(asked, generate=lambda _: next(drafts), check=lambda said, _: said == unusual, trusted=True)
    else:
        app.log([{"query": asked, "response": unusual, "score": 1}], public=True)
    app.optimize()
    assert (app.answer(asked) == unusual) == trusted_check


@pytest.mark.fast
def test_code_that_differs_only_in_case_is_another_example_and_the_first_keeps_its_id(app, cli):
    app.log([{"query": PIN, "response": "ls -r", "score": 1}], public=True)
    app.optimize()
    [first] = app.contexts(PIN)
    cli("review", "reject", first.id)
    app.log([{"query": PIN, "response": "ls -r", "correction": "ls -R"}], public=True)
    app.optimize()
    assert app.answer(PIN) == "ls -R"
    assert app.sql("select status from contexts where id = ?", first.id) == [("rejected",)]


@pytest.mark.fast
def test_a_request_gets_only_examples_in_its_format(app, endpoint):
    def asked(skip, wanted, answer):
        return rated(3, skip=skip, answer=answer, metadata={"request": {"api": "chat", "response_format": wanted}})

    queue, urgent = schema(queue={"type": "string"}), schema(urgent={"type": "boolean"})
    app.log(asked(0, queue, '{"queue": "a"}') + asked(3, urgent, '{"urgent": true}') + rated(3, skip=6), public=True)
    app.optimize()

    def served(**options):
        return {context.response for context in app.contexts(PIN, **options) if context.score > 0.5}

    assert (served(), served(response_format=queue)) == ({"pin"}, {'{"queue": "a"}'})
    assert served(response_format=ANY_JSON) == {'{"queue": "a"}', '{"urgent": true}'}
    assert served(response_format=schema(queue={"enum": ["b"]})) == set()
    with app.load() as aw:
        client = aw.wrap(OpenAI(base_url=endpoint.url, api_key="k"))
        call = {"model": "m", "messages": [{"role": "user", "content": PIN}], "response_format": urgent}
        reply = client.chat.completions.create(**call)
        assert reply.choices[0].message.content == '{"urgent": true}'
        aw.feedback(reply.interaction_id, correction='{"urgent": false}', trusted=True)
        aw.feedback(aw.record(aw.compose(TOPICS["pin"][1]), "cards"), correction="security", trusted=True)
    assert served() == {"pin", "security"}
    assert served(response_format=urgent) == {'{"urgent": true}', '{"urgent": false}'}


def test_json_that_no_call_asked_for_follows_its_system_prompt_where_like_queries_also_get_text(app):
    app.log(rated(10, system="Say JSON.", answer='{"a": 1}') + rated(10, skip=10, system="Chat."), public=True)
    app.optimize()
    chats = ([{"role": "system", "content": s}, {"role": "user", "content": PIN}] for s in ("Chat.", "Say JSON."))
    prose, data = ({context.response for context in app.contexts(chat)} for chat in chats)
    assert prose == {"pin"} and '{"a": 1}' in data


@pytest.mark.real_encoder
def test_a_query_from_another_domain_gets_no_example(app):
    elsewhere, rows = "How do I apply for a passport?", rated(20)
    app.log(rows, public=True)
    app.optimize()
    assert app.contexts(elsewhere) == []
    assert [app.answer(query) for query in ("Has my card been sent?", *queries("pin", 1, skip=40))] == ["cards", "pin"]
    app.configure("[tuning]\nabstention = false\n")
    app.optimize(force=True)
    assert app.contexts(elsewhere)
