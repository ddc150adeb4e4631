"""Tell an agent's steps from other interactions, and give them the tools that their log leaves out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from afterword.core.contexts import Scope
from afterword.core.steps import Step
from afterword.core.tool_calls import ToolCall, arguments_of, calls_of, name_of
from afterword.core.transcripts import tools_called
from afterword.core.values import mapping
from afterword.settings.layout import Layout, task_key

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def with_agent_tasks(layout: Layout, steps: Sequence[Step]) -> Layout:
    """Unless the settings name them, they are each tenant's tasks with a scored episode or a tool's result."""
    if "agent_tasks" in layout.model_fields_set:
        return layout
    agents = (step.asker for step in steps if step.episode_score is not None or tools_called(step.history))
    found = {(asker.tenant, asker.task) for asker in agents}
    layout = layout.model_copy(update={"found_agents": _keys(found)})
    named = {(step.asker.tenant, step.asker.task) for step in steps if step.asker.task} - found
    others = ((tenant, task) for tenant, task in named if layout.is_agent(Scope(tenant)))
    return layout.model_copy(update={"found_others": _keys(others)})


def _keys(tasks: Iterable[tuple[str | None, str | None]]) -> tuple[str, ...]:
    return tuple(sorted(task_key(*task) for task in tasks))


def as_agent_steps(steps: Sequence[Step], layout: Layout) -> list[Step]:
    """A request whose parameters were not logged is taken to offer the tools that its task was seen to call."""
    calls: dict[tuple[str | None, str | None], list[ToolCall]] = defaultdict(list)
    for step in steps:
        latest = (call for message in step.history[-4:] for call in calls_of(message))
        calls[step.asker.tenant, step.asker.task] += [*step.good.tool_calls, *step.bad.tool_calls, *latest]
    tools = {task: _tools_for(seen) for task, seen in calls.items()}

    def completed(step: Step) -> Step:
        if (seen := tools[step.asker.tenant, step.asker.task]) and not step.metadata.get("request"):
            step = replace(step, metadata={**step.metadata, "request": {"api": "chat", "tools": seen}})
        return replace(step, of_agent=True) if layout.is_agent(step.asker) else step

    return list(map(completed, steps))


def _tools_for(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    properties: dict[str, dict[str, Any]] = defaultdict(dict)
    for call in calls:
        known = properties[name_of(call)]
        for name, value in mapping(arguments_of(call)).items():
            kind = _TYPES.get(type(value), "string")
            known.setdefault(name, {"type": kind} | ({"items": {}} if kind == "array" else {}))
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": own}}}
        for name, own in sorted(properties.items())
    ]
