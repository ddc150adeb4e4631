"""Work out which requests each example suits: those of its format, and those that are like the log at all."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from afterword.core.formats import json_in
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.index import NO_FLOOR
from afterword.retrieval.neighbours import find_neighbours
from afterword.retrieval.suitability import JSON, JSON_ON_REQUEST, TEXT, prompt_number
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset

_USUAL = 0.8
_NEAREST = 4
_LEAST_EXAMPLES, _MOST_ASKED = 50, 2000
_LOST_SHARE = 0.01
# Of the usual similarity. Where a log repeats itself, a new wording is further from it than any of its own queries.
_HIGHEST_THRESHOLD = 0.62


def formats_of(data: Dataset) -> Rows:
    """JSON that a call asked for goes only to calls that ask.

    Other JSON goes to any call, unless like queries are also answered in text. Then the call decides, and not the
    query: it goes to the calls that ask, and to those with its system prompt if that one usually gets JSON.
    """
    is_json = np.array([json_in(answer.text) is not None for answer in data.answers.distinct])[data.good]
    formats = np.where(is_json, JSON, TEXT)
    if not is_json.any():
        return formats
    asked = np.array([step.response_format is not None for step in data.steps])
    formats[is_json & asked] = JSON_ON_REQUEST
    unasked = ~asked & (data.good != NONE)
    near = data.survey.neighbours(data.vectors, data.partitions, _NEAREST, among=unasked, of=unasked & is_json)
    for partition in np.unique(data.partitions[unasked & is_json]):
        rows = np.flatnonzero(unasked & (data.partitions == partition))
        if is_json[near.rows[rows[is_json[rows]]]].mean() < _USUAL:
            prompts = np.array([prompt_number(data.steps[row].messages) for row in rows.tolist()])
            given, as_json = Counter(prompts.tolist()), Counter(prompts[is_json[rows]].tolist())
            usual = np.array([as_json[prompt] >= _USUAL * given[prompt] for prompt in prompts.tolist()])
            # A correction says what this very call should have answered.
            own = np.where(usual | data.corrected[rows], prompts, JSON_ON_REQUEST)
            formats[rows] = np.where(is_json[rows], own, TEXT)
    return formats


def thresholds_of(keys: Vectors, partitions: Sequence[int], shared: Sequence[bool]) -> Vectors:
    """For each example, the similarity at which all but a hundredth of its task's shared examples find another."""
    thresholds, members = np.full(len(keys), NO_FLOOR, dtype=np.float32), defaultdict(list)
    for place, partition in enumerate(partitions):
        members[partition].append(place)
    for places in members.values():
        if len(own := keys[[place for place in places if shared[place]]]) >= _LEAST_EXAMPLES:
            asked = np.arange(len(own)) % -(-len(own) // _MOST_ASKED) == 0
            nearest = find_neighbours(own, np.zeros(len(own), dtype=int), 1, of=asked).similarity[asked, 0]
            lowest = np.quantile(nearest, _LOST_SHARE, method="lower")
            thresholds[places] = min(lowest, _HIGHEST_THRESHOLD * np.median(nearest))
    return thresholds
