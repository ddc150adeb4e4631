"""`last_interaction_id` is the right id or None, wherever a framework runs the call."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context

import pytest
from langchain_core.runnables import RunnableLambda, RunnableParallel
from openai import AsyncOpenAI, OpenAI

pytestmark = pytest.mark.fast

ASK = {"model": "m", "messages": [{"role": "user", "content": "Where is my card?"}]}


@pytest.fixture
def aw(load):
    return load()


@pytest.fixture
def ask(aw, model):
    client = aw.wrap(OpenAI(base_url=model.base_url, api_key="k"))
    return lambda _=None: client.chat.completions.create(**ASK).interaction_id


def test_chain_invoke_gives_the_id_of_its_own_call(aw, ask):
    chain = RunnableLambda(ask) | RunnableLambda(str)
    for _ in range(2):
        assert chain.invoke("") == aw.last_interaction_id


def test_calls_that_a_chain_makes_in_other_threads_leave_no_id(aw, ask):
    ask()
    RunnableParallel(a=ask, b=ask).invoke("")
    assert aw.last_interaction_id is None
    assert ask() == aw.last_interaction_id


def test_task_gets_the_id_of_a_call_that_it_awaited_and_none_of_parallel_or_background_calls(aw, model):
    async def main():
        async with aw.wrap(AsyncOpenAI(base_url=model.base_url, api_key="k")) as client:

            async def ask(_=None):
                return (await client.chat.completions.create(**ASK)).interaction_id

            async def request(chain, *, streams):
                given = [one async for one in chain.astream("")][-1] if streams else await chain.ainvoke("")
                return given, aw.last_interaction_id

            step, both = RunnableLambda(ask), RunnableParallel(a=ask, b=ask)
            chains = (step | step | RunnableLambda(str), step | both, step | RunnableLambda(lambda _: both))
            found = await asyncio.gather(*(request(one, streams=s) for one in chains for s in (False, True)))
            assert [latest for _, latest in found] == [found[0][0], found[1][0], None, None, None, None]
            await ask()
            await asyncio.wait([asyncio.create_task(ask())])
            assert aw.last_interaction_id is None

    asyncio.run(main())


def test_no_thread_or_task_sees_the_id_of_the_one_that_started_it(aw, ask):
    async def read():
        return aw.last_interaction_id

    own = ask()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(copy_context().run, lambda: aw.last_interaction_id).result() is None
    assert (asyncio.run(read()), aw.last_interaction_id) == (None, own)


def test_next_request_on_the_same_worker_thread_starts_with_no_id(aw, ask):
    Context().run(ask)
    assert Context().run(lambda: aw.last_interaction_id) is None
