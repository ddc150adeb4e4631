import random

import pytest

import afterword
from afterword.core.contexts import Context
from afterword.settings.layout import Layout
from afterword.tasks.release.versions import serve_version
from tests.support.workspaces import publish

USUAL = Context("usual", "example", "Where is my card?", "In the post.")
OTHER = Context("other", "example", "Where is my new card?", "Track it.")


@pytest.fixture
def versions(workspace):
    """v0001 serves `usual`, with `other` as its runner-up. v0002, which is only stored, has `other` alone."""
    for contexts in ([USUAL, OTHER], [OTHER]):
        publish(workspace, contexts, Layout(examples=1))
    serve_version(workspace, "v0001")


@pytest.fixture
def traffic(workspace):
    """Each user asks once, and is pleased with a chance that depends on the context served (None for none)."""

    def send(users, chances, **serving):
        settings = {"overlay": False, **serving}
        workspace.settings_file.write_text("".join(f"serving.{k} = {str(v).lower()}\n" for k, v in settings.items()))
        with afterword.load(workspace.root, strict=True) as aw:
            prompts = [aw.compose("Where is my card?", user_id=user) for user in users]
            luck = random.Random(0)
            for prompt in prompts:
                served = prompt.contexts[0].id if prompt.contexts else None
                aw.feedback(aw.record(prompt, "An answer."), score=float(luck.random() < chances[served]))
        return prompts

    return send
