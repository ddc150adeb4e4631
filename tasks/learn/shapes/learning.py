"""Give each task whose answers are open a shape model, and each of its answers a fit."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from afterword.core.sharing.lexicon import ENOUGH_ASKERS
from afterword.core.steps import Step
from afterword.core.values import dig, mapping
from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.shapes import OF_THE_QUERY, Hashes, ShapeModel, features_of, words_of
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.shapes.alignment import Aligner
from afterword.tasks.learn.shapes.training import TrainingSet, likeliest_missing, train

Term = TypeVar("Term", bound=Hashable)

_LEAST_STEPS, _MOST_STEPS, _MOST_WORDS = 40, 10_000, 150_000
_LEAST_OPEN_SHARE = 0.2
_MOST_PARTS, _MOST_TAGS = 1024, 128
_MOST_WORD_FEATURES, _MOST_QUERY_FEATURES = 16_384, 2048
_LEAST_FIT, _UNKNOWN_FIT = 0.15, 0.5
# A model copies the shape of JSON and code. Of prose the topic counts too.
_STRUCTURED_STRENGTH, _PROSE_STRENGTH = 4.0, 0.7


@dataclass(frozen=True)
class Shaped:
    """One step's good answer."""

    model: ShapeModel
    number: int
    """Of its shape in the model."""
    parts: frozenset[str]
    fit: float
    """How well they fit what the other steps predict for its query, from 0 to 1."""
    expected: frozenset[str]
    """The parts that they predict."""
    aligner: Aligner


@dataclass(frozen=True)
class Shapes:
    size: int
    by_row: Mapping[int, Shaped] = field(default_factory=dict)

    @property
    def known(self) -> Mask:
        return np.isin(np.arange(self.size), list(self.by_row))

    @property
    def fits(self) -> Vectors:
        """1 where no model knows the answer."""
        return np.array([shaped.fit if (shaped := self.by_row.get(row)) else 1 for row in range(self.size)], np.float32)


def learn_shapes(data: EmbeddedSteps, rows: Rows, weights: Vectors) -> Shapes:
    """`rows` have good answers, all structured or none. A step with no weight is ranked, but not learned from.

    A task whose answers nearly all repeat is left to the votes and the network, and so is an agent's, whose answers
    follow from more than the query.
    """
    groups = defaultdict(list)
    for row in (row for row in rows.tolist() if not data.steps[row].of_agent):
        # One task may ask about the same queries under several schemas.
        keys = mapping(dig(data.steps[row].response_format, "json_schema", "schema", "properties"))
        groups[data.partitions[row], frozenset(keys)].append(row)
    by_row: dict[int, Shaped] = {}
    for members in map(np.array, groups.values()):
        learned = members[weights[members] > 0][-_MOST_STEPS:]
        if len(learned) >= _LEAST_STEPS and 1 - data.answers.closed[data.good[learned]].mean() >= _LEAST_OPEN_SHARE:
            by_row.update(_shaped(data, members, learned, weights))
    return Shapes(len(data), by_row)


def _shaped(data: EmbeddedSteps, rows: Rows, learned: Rows, weights: Vectors) -> Iterator[tuple[int, Shaped]]:
    aligner = Aligner([(data.steps[row].query, data.steps[row].good) for row in learned], data.answers.grader)
    aligned = {row: aligner(data.steps[row].query, data.steps[row].good) for row in rows.tolist()}
    learned = learned[np.cumsum([len(aligned[row].tags) for row in learned[::-1]])[::-1] <= _MOST_WORDS]
    steps, own = [data.steps[row] for row in learned], [aligned[row] for row in learned]
    everywhere = frozenset.intersection(*(one.shape for one in own))
    columns = _numbered(_general(steps, (one.shape - everywhere for one in own), _MOST_PARTS))
    tag_numbers = _numbered(["", *_general(steps, (set(one.tags) - {""} for one in own), _MOST_TAGS)])
    # Only what others may be shown becomes a feature, since a hash of a word would give the word away.
    shown = [features_of(words_of(step.shown_query)) for step in steps]
    word_features = _hashes(steps, shown, _MOST_WORD_FEATURES)
    query_features = _hashes(steps, [features[:, :OF_THE_QUERY] for features in shown], _MOST_QUERY_FEATURES)
    if not (columns and len(query_features)):
        return
    shapes = {
        row: tuple(sorted(columns[part] for part in one.shape if part in columns)) for row, one in aligned.items()
    }
    numbers, parts = _numbered(shapes.values()), np.zeros((len(learned), len(columns)), dtype=np.float32)
    for place, row in enumerate(learned):
        parts[place, list(shapes[row])] = 1
    training = TrainingSet(
        data.vectors[learned],
        parts,
        np.cumsum([0, *(len(one.tags) for one in own[:-1])]),
        np.concatenate([features_of(words_of(step.query)) for step in steps]),
        np.array([tag_numbers.get(tag, 0) for one in own for tag in one.tags]),
        word_features,
        query_features,
    )
    # Prose may leave out any word, so only a structured answer is doubted for what it lacks.
    is_prose = not data.structured[learned[0]]
    sure, strength = (data.authority[learned] == 2) | is_prose, _PROSE_STRENGTH if is_prose else _STRUCTURED_STRENGTH
    model, predicted = train(training, weights[learned], sure, list(numbers), strength)
    # Code has so many parts that even a right answer lacks a likely one, so each is held against the usual answer.
    fits = 1 - likeliest_missing(predicted, parts)
    fit_of = dict(
        zip(learned.tolist(), np.clip(fits / np.maximum(np.median(fits), 0.1), _LEAST_FIT, 1).tolist(), strict=True)
    )
    names = np.array(list(columns), dtype=object)
    expected = {row: everywhere.union(names[own > 0.5]) for row, own in zip(learned.tolist(), predicted, strict=True)}
    for row, one in aligned.items():
        fit = 1 if data.authority[row] == 2 else fit_of.get(row, _UNKNOWN_FIT)
        yield row, Shaped(model, numbers[shapes[row]], one.shape, fit, expected.get(row, one.shape), aligner)


def _general(steps: Sequence[Step], terms: Iterable[Iterable[Term]], most: int) -> list[Term]:
    """The commonest of the terms that enough askers have in their steps."""
    by_asker: dict[Hashable, set[Term]] = defaultdict(set)
    uses: Counter[Term] = Counter()
    for step, own in zip(steps, terms, strict=True):
        uses.update(distinct := set(own))
        by_asker[step.asker.user_id or step.session] |= distinct
    askers = Counter(term for own in by_asker.values() for term in own)
    needed = min(ENOUGH_ASKERS, len(by_asker))  # An operator may log a whole task under one name.
    enough = [term for term, count in uses.items() if count >= ENOUGH_ASKERS and askers[term] >= needed]
    return sorted(enough, key=lambda term: (-uses[term], str(term)))[:most]


def _hashes(steps: Sequence[Step], features: Sequence[Hashes], most: int) -> Hashes:
    return np.sort(np.array(_general(steps, (own.ravel().tolist() for own in features), most), dtype=np.uint32))


def _numbered(values: Iterable[Term]) -> dict[Term, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}
