"""What `afterword doctor` checks. An install that only serves has the first three checks."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from afterword.core.errors import AfterwordError
from afterword.retrieval.artifact import Artifact, current_version
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace

Probe = tuple[str, Callable[[], str]]


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    message: str


def run_checks(workspace: Workspace) -> Iterator[Check]:
    """One at a time, since a model may take a while to answer."""
    for name, probe in _probes(workspace, read_settings(workspace)):
        try:
            yield Check(name, True, probe())
        except (AfterwordError, OSError) as error:
            yield Check(name, False, " ".join(str(error).splitlines()))


def _probes(workspace: Workspace, settings: Settings) -> Iterator[Probe]:
    file = workspace.settings_file
    yield "settings", lambda: f"{file} is valid" if file.exists() else "the defaults; `afterword init` writes a file"
    yield "workspace", partial(_check_folder, workspace)
    yield "artifact", partial(_check_artifact, workspace)
    if not all(find_spec(name) for name in ("duckdb", "prefect", "sentence_transformers")):
        yield "batch", lambda: 'not installed, so this copy only serves; in a checkout: pip install ".[flows]"'
        return
    from afterword.tasks.ops import batch_checks as batch

    yield "warehouse", partial(batch.check_warehouse, workspace)
    yield "encoder", partial(batch.check_encoder, workspace, settings)
    if settings.scale.ray:
        yield "ray", partial(batch.check_cluster, settings.scale.ray)
    if settings.scale.store:
        yield "store", partial(batch.check_store, workspace, settings, settings.scale.store)
    yield "target", lambda: f"{batch.check_model(settings.models.target)}; {batch.check_replay(workspace, settings)}"
    for role in ("writer", "judge"):
        if model := getattr(settings.models, role):
            yield role, partial(batch.check_model, model)


def _check_folder(workspace: Workspace) -> str:
    existing = next(folder for folder in (workspace.root, *workspace.root.parents) if folder.exists())
    with tempfile.TemporaryFile(dir=existing):
        return f"{workspace.root} can be written, with {shutil.disk_usage(existing).free / 1e9:.1f} GB free"


def _check_artifact(workspace: Workspace) -> str:
    if version := current_version(workspace):
        return f"{version} is whole and serving (gate: {Artifact.load(workspace.artifacts / version).manifest.gate})"
    return "none yet, so prompts pass through; `afterword optimize` publishes one"
