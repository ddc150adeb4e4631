"""Carry what validation and replay chose from one run to the next, in `store.versions`."""

from pydantic import TypeAdapter

from afterword.core.hashing import digest
from afterword.retrieval.adapter import Adapter
from afterword.settings.layout import Layout
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.tune.tuning import Tuning, default_tuning
from afterword.tasks.run import Run

_SEARCHED = ("examples", "examples_as", "example_order", "instructions_in")


def tuning_record(run: Run, inputs: Inputs, candidate: Candidate) -> dict[str, object]:
    usual = inputs.layout
    layout = {key: value for key in _SEARCHED if (value := getattr(candidate.layout, key)) != getattr(usual, key)}
    tuning = TypeAdapter(Tuning).dump_python(candidate.tuning, mode="json")
    return {**tuning, "layout": layout, "setting": _setting(run)}


def serving_choices(run: Run, inputs: Inputs) -> tuple[Layout, Tuning, Adapter | None]:
    """Those of the serving version, as far as they hold under today's settings and encoder."""
    settings, serving, layout = run.settings, inputs.serving, inputs.layout
    current = (record for record in inputs.versions if not record.outdated)
    last = next((record for record in current if serving and record.version == serving.manifest.version), None)
    if last and settings.tuning.layout:
        fixed = settings.composer.model_fields_set
        chosen = {key: value for key, value in last.tuning["layout"].items() if key not in fixed}
        layout = layout.model_copy(update=chosen)
    if not (serving and last and last.tuning["setting"] == _setting(run)):
        return layout, default_tuning(settings.tuning), None
    adapter = getattr(serving.retriever.indexes.get("example"), "adapter", None)
    return layout, TypeAdapter(Tuning).validate_python(last.tuning), adapter


def _setting(run: Run) -> str:
    embedder = run.embedder
    return digest(embedder.fingerprint, embedder.settings.query_prefix, run.settings.tuning.model_dump(), length=12)
