"""Build the store for guided decoding from a candidate's shared examples, reading each with the target only once."""

from collections.abc import Iterator

import numpy as np

from afterword.core.contexts import Context
from afterword.core.hashing import digest
from afterword.core.progress import counting
from afterword.retrieval.composer import inert
from afterword.retrieval.decoding.states import STATE
from afterword.retrieval.decoding.store import StateStore
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.models.cache import Cache
from afterword.tasks.run import Run


def build_store(run: Run, candidate: Candidate, serving: StateStore | None) -> StateStore:
    """It has the `serving` store's weight if the model is the same. Like embeddings, states cost no calls."""
    from afterword.tasks.models.local import local_backend  # Late, since it imports torch.

    backend, cache = local_backend(run.settings.models.target.model), Cache(run.workspace.cache / "states.sqlite")
    model, weight = backend.fingerprint(), 0.0
    if serving and serving.model.name == model.name and serving.model.matches(model):
        model, weight = serving.model, serving.weight
    examples = list(_shared(candidate))[: run.settings.decoding.max_examples]
    pairs = {example.id: (inert(example.text), inert(example.response or "")) for example in examples}
    identity = digest(model.model_dump())
    keys = {pair: digest(identity, pair) for pair in pairs.values()}
    known = cache.get(keys.values())
    missing = [pair for pair, key in keys.items() if key not in known]
    with counting("states", len(missing)) as advance:
        for number, states in backend.states(missing):
            fresh = {keys[missing[number]]: states.tobytes()}
            cache.put(fresh)
            known |= fresh
            advance(1)
    found = {name: np.frombuffer(known[keys[pair]], STATE) for name, pair in pairs.items() if keys[pair] in known}
    return StateStore(model, found, weight)


def _shared(candidate: Candidate) -> Iterator[Context]:
    """Strongest claim first. A chat template writes tool calls in a form of its own, which an example does not show."""
    for example in candidate.examples:
        context = example.draft.context
        of_agent = context.tool_calls or candidate.layout.is_agent(context.scope)
        if example.status == "active" and not context.scope.is_private and not of_agent:
            yield context
