"""Where a run starts from: the serving artifact, and what was chosen for it."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from afterword.artifact import Artifact, current_version
from afterword.errors import DamagedArtifactError
from afterword.hashing import digest
from afterword.progress import log
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.learning.inputs import Inputs
from afterword.tasks.learning.learner import Learner
from afterword.tasks.publish.history import Candidate
from afterword.tasks.retriever.tuning import Tuning, default_tuning
from afterword.tasks.warehouse.runs import Run
from afterword.workspace import Workspace

_SEARCHED = ("examples", "examples_as", "example_order", "instructions_in")


def serving_artifact(workspace: Workspace) -> Artifact | None:
    """A damaged one counts as none, so that a run can replace it."""
    try:
        version = current_version(workspace)
        return Artifact.load(workspace.artifacts / version) if version else None
    except DamagedArtifactError as error:
        log.warning("%s", error.cause)
        return None


def start_learner(
    run: Run, inputs: Inputs, embedder: Embedder, serving: Artifact | None, candidates: Sequence[Candidate]
) -> Learner:
    settings = run.settings
    learner = Learner(
        settings,
        embedder,
        inputs.catalogue,
        settings.composer,
        default_tuning(settings.tuning),
        measurements=list(inputs.measurements),
        instructions=[listing for listing in inputs.catalogue.values() if listing.context.kind == "instruction"],
    )
    last = next((c for c in candidates if serving and c.version == serving.manifest.version), None)
    if serving and last:
        if settings.tuning.layout:
            chosen = {k: v for k, v in last.tuning["layout"].items() if k not in settings.composer.model_fields_set}
            learner.layout = settings.composer.model_copy(update=chosen)
        if last.tuning["setting"] == tuning_setting(run, embedder):
            learner.tuning = TypeAdapter(Tuning).validate_python(last.tuning)
            learner.adapter = getattr(serving.retriever.indexes.get("example"), "adapter", None)
    return learner


def tuning_record(run: Run, learner: Learner) -> dict[str, object]:
    """What the next run needs in order to go on from this one's choices."""
    settings = run.settings.composer
    layout = {key: value for key in _SEARCHED if (value := getattr(learner.layout, key)) != getattr(settings, key)}
    tuning = TypeAdapter(Tuning).dump_python(learner.tuning, mode="json")
    return {**tuning, "layout": layout, "setting": tuning_setting(run, learner.embedder)}


def tuning_setting(run: Run, embedder: Embedder) -> str:
    return digest(embedder.fingerprint, embedder.settings.query_prefix, run.settings.tuning.model_dump(), length=12)
