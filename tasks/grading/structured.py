"""JSON: compared by structure, and held to the request's schema."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from afterword.core.answer_keys import answer_key
from afterword.core.formats import format_fault, json_in
from afterword.core.steps import Action
from afterword.core.text import is_phrase
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.tasks.grading.grader import Answered, Field, Grade, Grader, Similarity, numbered

_MOST_NAMED = 3
_FIGURE = re.compile(r"\d")


class JsonGrader(Grader):
    """A longer string may be worded freely, so it is compared as prose. Every other value must be equal.

    Another kind of answer that holds a JSON value need only say which, in `value`.
    """

    name = "json"
    structured = True

    def __init__(self, prose: Grader) -> None:
        self._prose = prose

    def value(self, action: Action) -> Any:
        return json_in(action.text)

    def recognises(self, action: Action) -> bool:
        return self.value(action) is not None

    def key(self, action: Action) -> str:
        return answer_key(action.text)

    def fields(self, action: Action) -> list[Field]:
        return [Field(path, _written(leaf)) for path, leaf in _leaves(self.value(action))]

    def parts(self, action: Action) -> frozenset[str]:
        leaves = list(_leaves(self.value(action)))
        fixed = (f"{path}={json.dumps(leaf, ensure_ascii=False)}" for path, leaf in leaves if not _is_prose(leaf))
        return frozenset([*(path for path, _ in leaves), *fixed])

    def shape(self, action: Action, is_copied: Callable[[str], bool]) -> frozenset[str]:
        """A copied value leaves only its path. Any other also gives its pattern, such as 0000-00-00."""
        parts = set()
        for path, value in self.fields(action):
            parts.add(path)
            if not (is_copied(value) or _is_prose(value)):
                parts |= {f"{path}={value}", f"{path}={_FIGURE.sub('0', value)}"}
        return frozenset(parts)

    def similarity(self, actions: Sequence[Action]) -> Similarity:
        values = [self.value(action) for action in actions]
        outlines = numbered(json.dumps(_without_prose(value), sort_keys=True) for value in values)
        texts = ["\n".join(leaf for _, leaf in _leaves(value) if _is_prose(leaf)) for value in values]
        wordings = numbered(texts)
        overlap, as_prose = self.overlap(actions), cache(lambda: self._prose.similarity(list(map(Action, texts))))

        def compare(left: Rows, right: Rows) -> Vectors:
            same = outlines[left, None] == outlines[right]
            alike = np.where(same, 1, overlap(left, right) / 2).astype(np.float32)
            if (reworded := same & (wordings[left, None] != wordings[right])).any():
                alike[reworded] = as_prose()(left, right)[reworded]
            return alike

        return compare

    def grade(self, answered: Sequence[Answered]) -> list[Grade]:
        grades = []
        for (step, answer), value in zip(answered, self.match([(a, step.good) for step, a in answered]), strict=True):
            wanted = step.response_format
            if wanted and not format_fault(step.good.text, wanted) and (fault := format_fault(answer.text, wanted)):
                grades.append(Grade(0.0, fault))
            else:
                grades.append(Grade(value, None if value > 0.5 else self.difference(step.good, answer)))
        return grades

    def difference(self, good: Action, given: Action) -> str | None:
        """It names keys and never a value, which may be private."""
        if not self.recognises(given):
            return "The answer is not JSON."
        wanted, found = (self.fields(action) for action in (good, given))
        paths, its_paths = ({field.place for field in side} for side in (wanted, found))
        faults = {
            "It lacks": paths - its_paths,
            "It must not have": its_paths - paths,
            "It has a wrong value for": {field.place for field in set(wanted) - set(found)} & its_paths,
        }
        return " ".join(f"{said} {_named(wrong)}." for said, wrong in faults.items() if wrong) or None


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The items of a list share a path. An empty list or object inside is no leaf, so it is told by its absence."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _leaves(value[key], f"{path}/{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, f"{path}/")
    elif path:
        yield path, value


def _is_prose(leaf: Any) -> bool:
    return isinstance(leaf, str) and is_phrase(leaf)


def _without_prose(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_prose(inner) for key, inner in value.items()}
    return list(map(_without_prose, value)) if isinstance(value, list) else "\0" if _is_prose(value) else value


def _written(leaf: Any) -> str:
    return leaf if isinstance(leaf, str) else json.dumps(leaf)


def _named(paths: set[str]) -> str:
    return ", ".join(f'"{path.rstrip("/").rpartition("/")[2]}"' for path in sorted(paths)[:_MOST_NAMED])
