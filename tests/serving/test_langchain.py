"""LangChain's real chat models, wrapped."""

import asyncio

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from afterword import InputError
from tests.support.desk import CARD, answers, events

QUERY = "Where is my card?"


class Eta(BaseModel):
    days: int


@tool
def track(card: int) -> str:
    """Track a card."""
    return "lost"


def chat_model(api, model, **settings):
    if api == "anthropic":
        return ChatAnthropic(model="m", base_url=model.url, api_key="k", max_retries=0, **settings)
    settings |= {"use_responses_api": api == "responses", "max_retries": 0}
    return ChatOpenAI(model="m", base_url=model.base_url, api_key="k", **settings)


@pytest.fixture(params=["chat", "responses", "anthropic"])
def api(request):
    return request.param


@pytest.fixture
def llm(aw, api, model):
    return aw.wrap(chat_model(api, model), task="desk")


def test_each_way_to_ask_gets_contexts_and_is_recorded_once_under_the_replys_id(workspace, aw, llm, api, model):
    asked, config = [SystemMessage("Be brief."), HumanMessage(QUERY)], {"metadata": {"afterword": {"user_id": "u1"}}}

    async def later():
        reply = await llm.ainvoke(asked, config)
        assert aw.last_interaction_id == reply.interaction_id
        first, *rest = [chunk async for chunk in llm.astream(asked, config)]
        return [reply, sum(rest, first)]

    first, *rest = llm.stream(asked, config)
    replies = [sum(rest, first), llm.invoke(asked, config), *llm.batch([asked], config), *asyncio.run(later())]
    found = events(workspace)
    assert [(r.response_metadata["interaction_id"], r.text) for r in replies] == [(e["id"], model.text) for e in found]
    assert [CARD.response in str(sent) and "afterword" not in sent for sent in model.requests] == [True] * 5
    for event in found:
        facts = [event[name] for name in ("query", "response", "system", "task", "user_id", "model")]
        assert facts == [QUERY, model.text, "Be brief.", "desk", "u1", "m"]
        assert (event["metadata"]["request"]["api"], event["metadata"]["finish_reason"]) == (api, "stop")
    provided = [event["metadata"].get("response_id", "?")[-1] for event in found]
    assert provided == list("12345" if api == "responses" else "?234?"), "LangChain drops the id of the other streams"


def test_chain_that_returns_text_leaves_an_id_that_feedback_takes(workspace, aw, llm):
    chain = ChatPromptTemplate([("human", "{query}")]) | llm | StrOutputParser()

    async def later():
        await chain.ainvoke({"query": "How do I change my PIN?"})
        awaited = aw.last_interaction_id
        await anext(chain.astream({"query": "Hello"}))
        return awaited, aw.last_interaction_id

    awaited, streamed = asyncio.run(later())
    assert awaited == events(workspace)[0]["id"]
    assert streamed not in (None, awaited)
    chain.invoke({"query": QUERY})
    aw.feedback(aw.last_interaction_id, correction="Track it.", trusted=True)
    prompt = aw.compose(QUERY, task="desk")
    assert (prompt.contexts[0].text, answers(prompt)[0]) == (QUERY, "Track it.")


def test_structured_output_is_recorded_with_the_format_that_was_sent(workspace, llm, api, model):
    model.text = '{"days": 5}'
    assert llm.with_structured_output(Eta, method="json_schema").invoke(QUERY) == Eta(days=5)
    name = {"chat": "response_format", "responses": "text", "anthropic": "output_config"}[api]
    assert events(workspace)[0]["metadata"]["request"][name] == model.requests[0][name]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_langgraph_tool_loop_is_one_session_whose_tool_result_is_an_outcome(workspace, aw, api, model, mode):
    llm = aw.wrap(chat_model(api, model).bind_tools([track]))
    graph = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": [llm.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([track])).add_edge(START, "agent").add_edge("tools", "agent")
    agent = graph.add_conditional_edges("agent", tools_condition).compile(InMemorySaver())
    config = {"configurable": {"thread_id": "s1"}}
    list(agent.stream({"messages": [("user", QUERY)]}, config, stream_mode=mode))
    state, (called, answered) = agent.get_state(config).values["messages"], events(workspace, "interaction")
    assert (len(state), state[0].content, state[-1].response_metadata["interaction_id"]) == (4, QUERY, answered["id"])
    assert (called["metadata"]["tool_calls"][0]["function"]["name"], answered["response"]) == ("track", model.text)
    assert called["metadata"]["request"]["tools"] == model.requests[0]["tools"]
    assert [CARD.response in str(sent) for sent in model.requests] == [True, True]
    [outcome] = events(workspace, "outcome")
    assert (outcome["interaction_id"], outcome["tool_output"], answered["session_id"]) == (called["id"], "lost", "s1")


def test_model_of_any_class_is_wrapped_and_left_as_it_was(workspace, aw):
    own = FakeListChatModel(responses=["One.", "Two.", "Three."])
    llm = aw.wrap(aw.wrap(own, tenant="acme"), task="desk")
    assert isinstance(llm, FakeListChatModel)
    llm.invoke(QUERY, tools=[track], afterword={"id": "mine"})
    list(llm.stream(QUERY))
    asyncio.run(llm.ainvoke(QUERY))
    assert own.invoke(QUERY).content == "One."
    found = events(workspace)
    assert [(e["response"], e["tenant"], e["task"]) for e in found] == [
        (text, "acme", "desk") for text in own.responses
    ]
    assert "interrupted" not in [event["metadata"].get("finish_reason") for event in found]
    assert (found[0]["id"], found[0]["metadata"]["request"]["tools"][0]["function"]["name"]) == ("mine", "track")


def test_cache_gives_nobody_a_reply_made_from_anothers_contexts(workspace, aw, model):
    aw.add_document("Your card is at the Leeds branch.", tenant="acme")
    llm = aw.wrap(chat_model("chat", model, cache=InMemoryCache()))
    model.says = lambda body: "In Leeds." if "Leeds" in str(body) else None
    replies = [llm.invoke(QUERY, afterword={"tenant": tenant}) for tenant in ("acme", "other", "acme")]
    assert ([reply.text for reply in replies], len(model.requests)) == (["In Leeds.", model.text, "In Leeds."], 2)
    assert [reply.interaction_id for reply in replies] == [event["id"] for event in events(workspace, "interaction")]


def test_refusal_failure_and_a_dropped_stream_are_recorded(workspace, aw, model):
    llm = aw.wrap(chat_model("chat", model))
    model.fails = lambda body: 400 if len(body["messages"]) > 1 else None
    assert next(llm.stream(QUERY)).text == "It "
    aw.refresh()
    model.fails = lambda _: 429
    with pytest.raises(Exception, match="Scripted"):
        llm.invoke(QUERY)
    dropped, failed = events(workspace)
    assert (dropped["response"], dropped["metadata"]["finish_reason"], dropped["contexts"]) == (
        "It ",
        "interrupted",
        [],
    )
    assert "response" not in failed


def test_moderation_covers_streams(workspace, load, api, model):
    llm = load(moderate=lambda text, kind: text.replace("way", "***")).wrap(chat_model(api, model))
    shown = [llm.invoke(QUERY).text, "".join(chunk.text for chunk in llm.stream(QUERY))]
    assert shown == [event["response"] for event in events(workspace)] == ["It is on its ***."] * 2


def test_chain_is_refused(aw, model):
    with pytest.raises(InputError, match="RunnableSequence"):
        aw.wrap(chat_model("chat", model) | StrOutputParser())


def test_compose_returns_langchains_messages_and_record_takes_its_reply(workspace, aw, api, model):
    own = [SystemMessage("Be brief."), HumanMessage("Hi"), AIMessage("Hello."), HumanMessage(QUERY, id="h2")]
    prompt = aw.compose(own)
    aw.record(prompt, chat_model(api, model).invoke(prompt.messages))
    assert {type(message) for message in prompt.messages} == {SystemMessage, HumanMessage, AIMessage}
    assert (own[-1].content, prompt.messages[-1].id, CARD.response in str(model.requests)) == (QUERY, "h2", True)
    [event] = events(workspace)
    assert (event["query"], event["response"], event["metadata"]["response_id"][-1]) == (QUERY, model.text, "1")
    assert prompt.to_dict()["messages"][0]["type"] == "system"
    for given in ([("human", QUERY)], [{"type": "human", "content": QUERY}], ChatPromptTemplate([QUERY]).invoke({})):
        chat_model(api, model).invoke(aw.compose(given).messages)
        assert CARD.response in str(model.requests[-1])
