"""What every flow shares: its recorded run, and that run's name, tags, summary and verdict in Prefect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass, replace
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import deployment
from prefect.utilities.timeout import timeout

from afterword.core.errors import InputError
from afterword.flows.mapped import flow_workers
from afterword.flows.temporary_server import guard_temporary_servers
from afterword.storage.workspace import Workspace
from afterword.tasks.release.storing import Stored
from afterword.tasks.run import Run, recorded_run

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_STATUS_FIELDS = ("status", "verdict", "method", "version", "serving", "replaced")
_EVENTS = {"pass": "afterword.gate.passed", "unverified": "afterword.gate.unverified", "fail": "afterword.gate.failed"}

SERVERLESS = ContextVar("serverless", default=False)
"""While it is set, flows keep their timeouts and retries, but are reported to no server."""


class _Flow(Flow[Arguments, Result]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if SERVERLESS.get():
            with timeout(self.timeout_seconds):
                return self.fn(*args, **kwargs)
        guard_temporary_servers()
        return super().__call__(*args, **kwargs)


def flow(name: str, *, hours: int) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    """A Prefect flow that times out after `hours`."""
    return lambda function: _Flow(function, name=name, timeout_seconds=hours * 3600)


@contextmanager
def open_run(workspace: str | None, command: str, budget: int | None = None) -> Iterator[Run]:
    with recorded_run(_locate(workspace), command, budget, long=True) as run:
        if not ((context := FlowRunContext.get()) and context.flow_run):
            yield run
            return
        tags = {*context.flow_run.tags, "afterword", f"workspace:{run.workspace.root.name}"}
        context.client.update_flow_run(context.flow_run.id, name=f"{command} {run.id}", tags=sorted(tags))
        with flow_workers(run.settings.scale) as workers:
            yield replace(run, workers=workers)
    if summary := run.outcome.summary:
        text = "\n".join(f"    {name}: {value}" for name, value in run_figures(summary).items())
        description = f"Run {run.id}. The view `runs` has its whole summary."
        create_markdown_artifact(text, key=f"afterword-{command}", description=description)


def run_figures(summary: Any, prefix: str = "") -> dict[str, object]:
    """A summary's numbers and statuses. Its other text may quote the log, and `forget` cannot reach into Prefect."""
    figures: dict[str, object] = {}
    for field in fields(summary):
        name, value = prefix + field.name, getattr(summary, field.name)
        if is_dataclass(value):
            figures |= run_figures(value, f"{name}.")
        elif isinstance(value, int | float) or (value and field.name in _STATUS_FIELDS):
            figures[name] = round(value, 4) if isinstance(value, float) else value
    return figures


def announce_verdict(run: Run, stored: Stored) -> None:
    """Emit the event that automations alert on. It holds no logged text."""
    if FlowRunContext.get():
        gate, root = stored.learned.decision.gate, run.workspace.root
        resource = {"prefect.resource.id": f"afterword.workspace.{root.name}", "prefect.resource.name": str(root)}
        facts = {"run_id": run.id, "version": stored.outcome.version, "method": gate.method, "sessions": gate.sessions}
        emit_event(_EVENTS[gate.verdict], resource, payload=facts | {"gain": gate.gain and gate.gain.mean})


def _locate(path: str | None) -> Workspace:
    """A worker starts in a scratch folder, where a relative path would give an empty workspace and a green run."""
    workspace = Workspace.locate(path)
    if deployment.id and not workspace.root.exists():
        raise InputError(
            f"The workspace {workspace.root} does not exist on this worker.",
            "Create it with `afterword init`, set AFTERWORD_WORKSPACE to its absolute path, and deploy again.",
        )
    return workspace
