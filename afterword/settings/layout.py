"""Settings for how contexts are placed in a prompt. Each artifact carries the ones it was gated with."""

from typing import Literal

from pydantic import Field

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.settings.section import Section


class Layout(Section):
    max_tokens: int = Field(default=1500, ge=0, description="The most tokens that contexts may add to a prompt.")
    documents: int = Field(default=3, ge=0, description="The most document chunks in a prompt.")
    instructions: int = Field(default=2, ge=0, description="The most instructions in a prompt.")
    examples: int = Field(default=4, ge=0, description="The most examples in a prompt.")
    examples_as: Literal["turns", "block"] = Field(
        default="turns", description='Examples as earlier chat "turns", or as a "block" in the system message.'
    )
    example_order: Literal["best_first", "best_last"] = Field(
        default="best_first", description='"best_first" or "best_last". Unset, it is last in a log of JSON or code.'
    )
    instructions_in: Literal["user", "system"] = Field(
        default="user", description='Instructions after the query in the "user" turn, or in the "system" message.'
    )
    keep_prefix: bool = Field(
        default=True, description="In a conversation, add every context at its end, so that providers' caches hold."
    )
    agent_tasks: tuple[str, ...] = Field(
        default=(), description='The tasks whose examples are found by state; "" is all. Unset, the log decides.'
    )
    found_agents: tuple[str, ...] = Field(default=(), repr=False)
    """The `task_key`s of the agents in the log. A run fills it in, so it is not shown as a setting."""
    found_others: tuple[str, ...] = Field(default=(), repr=False)
    """Those of the named tasks that are no agent's, beside an agent that names no task."""

    def is_agent(self, asker: Scope) -> bool:
        """What was found without a tenant, or without a task, holds wherever its examples go."""

        def among(found: tuple[str, ...], name: str | None) -> bool:
            return bool(found) and any(task_key(owner, name) in found for owner in {None, asker.tenant})

        if asker.task in self.agent_tasks or "" in self.agent_tasks or among(self.found_agents, asker.task):
            return True
        return among(self.found_agents, None) and not among(self.found_others, asker.task)


def task_key(tenant: str | None, task: str | None) -> str:
    return digest(tenant, task, length=12)
