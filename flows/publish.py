"""Serve the version that the gate last let through."""

from prefect import flow

from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.tasks.publish.history import Switch, publish_waiting
from afterword.tasks.publish.store import try_to_update_store, update_store


@flow(name="publish", timeout_seconds=HOUR)
def publish_flow(workspace: str | None = None, strict: bool = True, even_withheld: bool = True) -> Switch:
    """If `strict`, the flow fails when the store cannot be brought up to date.

    Without `even_withheld`, a version that was stored with `--no-publish` is left.
    """
    with flow_run(workspace, "publish") as run:
        run.summary = switch = retried_step("publish", lambda: publish_waiting(run, even_withheld=even_withheld))
        retried_step("update store", lambda: update_store(run) if strict else try_to_update_store(run))
    return switch
