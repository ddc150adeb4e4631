"""Serve the version that the gate last let through."""

from prefect import flow

from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.tasks.publish.history import Switch, publish_waiting


@flow(name="publish", timeout_seconds=HOUR)
def publish_flow(workspace: str | None = None) -> Switch:
    with flow_run(workspace, "publish") as run:
        run.summary = switch = retried_step("publish", lambda: publish_waiting(run))
    return switch
