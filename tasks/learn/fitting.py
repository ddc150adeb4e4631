"""Fit a candidate to steps, with no LLM call: first to the training steps, and at the end to all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from afterword.core.progress import log
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.retriever import Retriever
from afterword.retrieval.rewriting import RewritingIndex
from afterword.retrieval.suitability import JSON_ON_REQUEST, Traits
from afterword.settings import Settings
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.closed_set.checks import mend
from afterword.tasks.learn.examples.pool import Example, curate
from afterword.tasks.learn.examples.traits import formats_of, thresholds_of
from afterword.tasks.learn.holdout import Split, embed_steps
from afterword.tasks.learn.inputs import Inputs, Repairs
from afterword.tasks.learn.instructions.reach import instruction_entries
from afterword.tasks.learn.instructions.vetting import vetted
from afterword.tasks.learn.quality import Assessment, assess
from afterword.tasks.learn.shapes.learning import Shaped, learn_shapes
from afterword.tasks.learn.tune.network import train_adapter
from afterword.tasks.learn.tune.stored import serving_choices
from afterword.tasks.learn.utility.measurements import ONLINE, Measurement
from afterword.tasks.learn.utility.online import measure_online
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord


def curate_examples(run: Run, split: Split) -> Candidate:
    """The first candidate: examples from the training steps, under the serving version's tuning and layout."""
    log.info("Curating examples from %s rated interactions", f"{len(split.train):,}")
    inputs = split.inputs
    layout, tuning, adapter = serving_choices(run, inputs)
    empty = Candidate(
        split.train,
        np.ones(len(split.train), dtype=np.float32),
        Retriever({"document": split.documents} if split.documents else {}, layout),
        tuning,
        run.settings.examples.duplicate_similarity,
        instructions=[record for record in inputs.catalogue.values() if record.context.kind == "instruction"],
        adapter=adapter,
    )
    return with_measurements(run, split, empty, [*inputs.measurements, *measure_online(split.train)])


def with_measurements(run: Run, split: Split, candidate: Candidate, more: Sequence[Measurement]) -> Candidate:
    measurements = [*candidate.measurements, *more]
    assessment = assess(run.settings.tuning, split.inputs, mend(split.train, measurements), measurements)
    return fit(run, split.inputs, replace(candidate, measurements=measurements), assessment)


def refit(run: Run, split: Split, candidate: Candidate, repairs: Repairs) -> Candidate:
    """Learn from the holdout and the repairs too, so that no correction is withheld."""
    inputs = split.inputs
    logged = embed_steps(run, inputs.with_repairs(repairs)) if any(repairs.values()) else split.everything
    measurements = [*(m for m in candidate.measurements if m.scorer != ONLINE), *measure_online(logged)]
    assessment = assess(run.settings.tuning, inputs, mend(logged, measurements), measurements)
    candidate = replace(candidate, measurements=measurements).with_index("document", inputs.documents.index)
    return fit(run, inputs, _with_whole_network(run, inputs, candidate, assessment), assessment)


def fit(run: Run, inputs: Inputs, candidate: Candidate, assessment: Assessment) -> Candidate:
    quality, bias = assessment.quality_and_bias(candidate.tuning, run.settings.tuning)
    examples = curate(assessment.drafts, assessment.data, quality, bias, run.settings)
    candidate = replace(candidate, data=assessment.data, quality=quality, examples=examples, shapes=assessment.shapes)
    candidate = replace(candidate, faulty=np.flatnonzero(assessment.faulty).tolist())
    candidate = candidate.with_index("example", _example_index(run, candidate))
    return with_instructions(run, inputs, candidate, candidate.instructions)


def with_instructions(run: Run, inputs: Inputs, candidate: Candidate, pool: Sequence[ContextRecord]) -> Candidate:
    entries = instruction_entries(vetted(pool, run.settings, inputs, candidate.data), candidate.data, run.embedder)
    index = ContextIndex.build(entries) if entries else None
    return replace(candidate, instructions=pool).with_index("instruction", index)


def _with_whole_network(run: Run, inputs: Inputs, candidate: Candidate, assessment: Assessment) -> Candidate:
    """If validation chose a network that was trained without its steps, train it on all of them."""
    tuning, data = candidate.tuning, assessment.data
    if tuning.trained_on or not tuning.validated_on or not run.settings.tuning.network:
        return candidate
    if tuning.network:
        quality = tuning.quality_and_bias(data, assessment.quality_at)[0]
        candidate = replace(candidate, adapter=train_adapter(data, quality * data.credible, assessment.distilled.worth))
    newest = max(step.time for step in data.steps)
    return replace(candidate, tuning=replace(tuning, trained_on=len(data) + inputs.passed_over, trained_until=newest))


def _example_index(run: Run, candidate: Candidate) -> ContextIndex | None:
    if not (active := [example for example in candidate.examples if example.status == "active"]):
        return None
    entries = list(_entries(candidate, active, run.settings))
    index, tuning = ContextIndex.build(entries, candidate.adapter), run.settings.tuning
    if not tuning.query_rewriting:
        return index
    impatient = {"timeout": tuning.query_timeout, "retries": 0, "max_tokens": 96}
    return RewritingIndex.around(index, run.settings.models.of("writer").model_copy(update=impatient))


def _entries(candidate: Candidate, examples: Sequence[Example], settings: Settings) -> Iterator[Entry]:
    data, formats = candidate.data, formats_of(candidate.data)
    rows = [example.draft.row for example in examples]
    shapes = {**(_prose_shapes(candidate, examples) if settings.tuning.shapes else {}), **candidate.shapes.by_row}
    thresholds = thresholds_of(
        candidate.adapter(data.vectors[rows]) if candidate.adapter else data.vectors[rows],
        data.partitions[rows].tolist(),
        [settings.tuning.abstention and not example.draft.restriction for example in examples],
    )
    for example, row, threshold in zip(examples, rows, thresholds.tolist(), strict=True):
        keys, more = data.vectors[row, None], candidate.rewrites.get(data.steps[row].key)
        if candidate.tuning.rewriting and more is not None:
            keys = np.concatenate([keys, more])
        # The same answer may have been given both to a call that asked for JSON and to one that did not.
        traits = Traits(min(formats[example.rows].tolist(), key=JSON_ON_REQUEST.__eq__), threshold)
        if shaped := shapes.get(row):
            traits = traits._replace(model=shaped.model, shape=shaped.number)
        record = example.record(data)
        # A rare shape is doubted for being rare, so its bias only ranks it.
        floor = settings.examples.min_score + record.bias * (row in candidate.shapes.by_row)
        yield Entry(record.context, keys, record.bias, floor, traits=traits)


def _prose_shapes(candidate: Candidate, examples: Sequence[Example]) -> Mapping[int, Shaped]:
    """The votes judge prose, so its model learns from the examples that they have left, by their quality."""
    data = candidate.data
    rows = np.sort([example.draft.row for example in examples])
    return learn_shapes(data, rows[~data.structured[rows]], data.teaching * candidate.quality).by_row
