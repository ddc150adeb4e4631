"""Compose a prompt for a typed question or a logged step, and answer it with and without. Nothing is recorded."""

from collections.abc import Mapping, Sequence
from typing import Any

from afterword.core.errors import InputError
from afterword.core.messages import Message
from afterword.core.steps import Step
from afterword.settings.reading import read_settings
from afterword.tasks.models.backend import Reply, Request
from afterword.tasks.models.client import open_models
from afterword.tasks.ops.review.calls import example_tools, logged_tools, read_tools
from afterword.tasks.ops.review.reading import Row, find_interaction
from afterword.tasks.ops.review.waiting import ReviewSession
from afterword.tasks.warehouse.conversations import histories
from afterword.ui.site import Visit

_ASKER = ("user_id", "session_id", "tenant", "task")


def try_out(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    """The address may name a logged step, whose asker and tools then fill the form."""
    step, named = None, visit.request.query_params
    if "id" in named:
        step = find_interaction(session.db, named["id"], named.get("tenant"))
    typed = {name: visit.typed(name) for name in (*_ASKER, "groups", "tools")}
    if step and not visit.form:
        typed |= {name: step[name] or "" for name in _ASKER}
    known = (step and logged_tools(step)) or example_tools(session.db, typed["tenant"], typed["task"])
    if step and not visit.form:
        typed["tools"] = ", ".join(known)
    values: dict[str, Any] = {"step": step, "typed": typed, "known_tools": known}
    if visit.request.method != "POST":
        return values
    plain, tools = _logged(session, step) if step else _typed(visit), read_tools(typed["tools"], known)
    asker: dict[str, Any] = {name: typed[name] or None for name in _ASKER}
    groups, aw = [name.strip() for name in typed["groups"].split(",") if name.strip()], visit.site.afterword
    aw.refresh()
    prompt = aw.compose(plain, groups=groups, tools=tools, **asker)
    replies = _replies(visit, [plain, prompt.messages], tools) if visit.typed("ask") else ()
    return values | {"prompt": prompt, "problems": aw.health()["problems"], "replies": replies}


def _typed(visit: Visit) -> list[Message]:
    if not (query := visit.typed("query")):
        raise InputError("There is no question.", "Type one, as a user would.")
    system = [{"role": "system", "content": visit.typed("system")}] if visit.typed("system") else []
    return [*system, {"role": "user", "content": query}]


def _logged(session: ReviewSession, row: Row) -> list[Message]:
    [history] = histories(session.db, [row])
    return Step(row["id"], row["query"], system=row["system"], history=history.recent()).messages


def _replies(
    visit: Visit, prompts: Sequence[Sequence[Message]], tools: Sequence[Mapping[str, Any]]
) -> list[Reply | None]:
    """Called as a run calls it: cached, and None beyond the daily cap."""
    settings, options = read_settings(visit.site.workspace), {"api": "chat", "tools": tools} if tools else {}
    target = open_models(visit.site.workspace, settings, len(prompts)).target
    with visit.site.answering:
        return target.complete([Request(messages, target.settings.max_tokens, options=options) for messages in prompts])
