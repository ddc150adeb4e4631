"""Serve the version that the gate last let through."""

from afterword.flows import tasks
from afterword.flows.runs import flow, open_run
from afterword.tasks.release.publish import Switch


@flow("publish", hours=1)
def publish_flow(workspace: str | None = None, strict: bool = True, even_withheld: bool = True) -> Switch:
    """If `strict`, the flow fails when the store cannot be brought up to date.

    Without `even_withheld`, a version that was stored with `--no-publish` is left.
    """
    with open_run(workspace, "publish") as run:
        switch = run.record(tasks.publish_waiting(run, even_withheld=even_withheld))
        (tasks.update_store if strict else tasks.try_to_update_store)(run)
    return switch
