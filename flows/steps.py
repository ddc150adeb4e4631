"""What every flow shares: its recorded run, its steps as Prefect tasks, and its summary as a Prefect artifact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import State, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment

from afterword.errors import AfterwordError, InputError
from afterword.flows.mapped import flow_workers
from afterword.flows.temporary_server import guard_temporary_servers
from afterword.tasks.warehouse.runs import Run, recorded_run
from afterword.workspace import Workspace

Result = TypeVar("Result")

HOUR = 3600
_RETRY_DELAYS = [2.0, 15.0]

guard_temporary_servers()


def step(name: str, work: Callable[[], Result], /, **options: Any) -> Result:
    """Arguments and results go around Prefect, so that it neither walks, hashes nor stores logged text."""
    results: list[Result] = []
    task(name=name, cache_policy=NO_CACHE, persist_result=False, **options)(lambda: results.append(work()))()
    return results[-1]


def retried_step(name: str, work: Callable[[], Result], /) -> Result:
    """For a step that can safely run twice. A fault that the user must put right is not tried again."""
    return step(name, work, retries=len(_RETRY_DELAYS), retry_delay_seconds=_RETRY_DELAYS, retry_condition_fn=_may_pass)


@contextmanager
def flow_run(workspace: str | None, command: str) -> Iterator[Run]:
    with recorded_run(_locate(workspace), command) as run, flow_workers(run.settings.scale) as run.workers:
        yield run
    if run.summary:
        # Indented, so that logged text in it is shown as code and never read as Markdown.
        text = "\n".join(f"    {line}" for line in "\n".join(run.summary.lines()).splitlines())
        create_markdown_artifact(text, key=f"afterword-{command}", description=f"Run {run.id}")


def _locate(path: str | None) -> Workspace:
    """A worker starts in a scratch folder, where a relative path would give an empty workspace and a green run."""
    workspace = Workspace.locate(path)
    if deployment.id and not workspace.root.exists():
        raise InputError(
            f"The workspace {workspace.root} does not exist on this worker.",
            "Create it with `afterword init`, set AFTERWORD_WORKSPACE to its absolute path, and deploy again.",
        )
    return workspace


def _may_pass(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, AfterwordError | FileNotFoundError | PermissionError)
