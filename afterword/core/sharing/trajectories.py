"""Show an agent's step to others: its state and its calls, with the same stand-in for a value wherever it occurs."""

import random
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.marking import GENERAL, IDENTIFYING, Mark, Word, marked, words_of
from afterword.core.sharing.scrubbing import OMITTED, hidden_in, render, stand_in
from afterword.core.tool_calls import ToolCall, arguments_of, json_or_text, leaves
from afterword.core.transcripts import Wording

_WORDS_OF_A_VALUE = 4
_LEAVES_READ, _LEAVES_SHOWN = 500, 8
_CHARACTERS_READ = 2000
_KEY = re.compile(r"[A-Za-z][A-Za-z_-]*\d?")
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_ENUMERATED = re.compile(r"[a-z]+(?:_[a-z]+)+")


@dataclass(frozen=True)
class Scrubbed(Wording):
    lexicon: Lexicon
    for_strangers: Lexicon | None = None
    """What was said shows only what this holds, if a stranger chose it."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    wanted: Set[str] = frozenset()
    """The words of the action. A result shows first the values that hold one."""

    def for_action(
        self, calls: Sequence[ToolCall], said: Set[str], stand_ins: Mapping[str, str], given: str, chance: random.Random
    ) -> Self:
        """Give a stand-in to each word of the arguments that is not general.

        `given` is all that the model was given for this asker alone. A word like `basic_economy` is a choice that the
        tool offers unless it stands there, as a login would.
        """
        made_up, wanted, own = dict(stand_ins), set(said), given.casefold()
        found = (leaf for call in calls for _, leaf in leaves(arguments_of(call)))
        for text in (str(leaf) for leaf in found if not isinstance(leaf, bool | None)):
            is_value = _is_value(text)
            for word in _words(text, self.lexicon):
                coined = word.mark is Mark.RARE and _ENUMERATED.fullmatch(word.token.text) and word.key not in own
                offered = coined and self._is_of_plain_words(word.key)
                if word.mark in IDENTIFYING or (is_value and not (offered or _is_general(word, of_record=False))):
                    made_up.setdefault(word.key, stand_in(word, chance))
                wanted |= {word.key} if is_value else set()
        return replace(self, stand_ins=made_up, wanted=wanted)

    def said(self, text: str) -> str:
        text = text[:_CHARACTERS_READ]
        found = marked(text, self.for_strangers or self.lexicon)
        return render(text, found, hidden_in(found, strictly=bool(self.for_strangers)), self.stand_ins)

    def arguments(self, call: ToolCall) -> Any:
        return self._value(arguments_of(call))

    def result(self, value: Any) -> Any:
        """A record tells too much as a whole, so only a few of its general values are shown, each under its own key."""
        if not isinstance(value, dict | list):
            return self._value(value)
        found = sorted(islice(leaves(value), _LEAVES_READ), key=lambda leaf: leaf[0].count("/"))
        used = [(path, leaf) for path, leaf in found if self._is_wanted(leaf)]
        shown: dict[str, Any] = {}
        for path, leaf in [*used, *((path, leaf) for path, leaf in found if path.count("/") <= 1)]:
            scrubbed, key = self._value(leaf, of_record=True), path.rpartition("/")[2]
            if len(shown) < _LEAVES_SHOWN and scrubbed != OMITTED and self._is_of_plain_words(key):
                shown.setdefault(self._key(key), scrubbed)
        return shown or (OMITTED if found else value)

    def _is_of_plain_words(self, name: str) -> bool:
        """As `order_id` is, and neither `has_cancer` nor a login."""
        parts = _PARTS.findall(name)
        odd = [word for word in _words(" ".join(parts).casefold(), self.lexicon) if word.mark not in GENERAL]
        return all(word.mark is Mark.RARE for word in odd) and 3 * sum(len(word.key) > 3 for word in odd) <= len(parts)

    def _is_wanted(self, leaf: Any) -> bool:
        return any(word.key in self.wanted for word in _words(str(leaf), self.lexicon))

    def _value(self, value: Any, *, of_record: bool = False) -> Any:
        if isinstance(value, dict):
            return {self._key(key): self._value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._value(inner) for inner in value]
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        if not _is_value(text):
            return self.said(text)
        own = (word for word in _words(text, self.lexicon) if word.key not in self.stand_ins)
        if any(not (word.key in self.wanted or _is_general(word, of_record=of_record)) for word in own):
            return OMITTED
        shown = render(text, marked(text, self.lexicon), frozenset(), self.stand_ins)
        return shown if isinstance(value, str) else json_or_text(shown)

    def _key(self, key: str) -> str:
        """A key is the tool's own word, unless it is somebody's name or an id."""
        words = _words(key, self.lexicon)
        personal = any(w.mark in IDENTIFYING or (w.mark is Mark.RARE and key.istitle()) for w in words)
        return key if not key or (_KEY.fullmatch(key) and not personal) else str(self._value(key))


def _is_value(text: str) -> bool:
    """Any other text is shown as prose, and only as far as it is read."""
    return len(text) <= _CHARACTERS_READ and len(text.split()) <= _WORDS_OF_A_VALUE


def _is_general(word: Word, *, of_record: bool) -> bool:
    """An everyday word with a capital may be a name, and in a record even a small figure may be somebody's age."""
    if word.mark is Mark.KNOWN:
        return True
    plain = word.mark is Mark.COMMON and not word.token.text.istitle()
    small = word.mark is Mark.FIGURE and sum(map(str.isdecimal, word.key)) <= 2
    return not of_record and (plain or small)


def _words(text: str, lexicon: Lexicon) -> list[Word]:
    return list(words_of(marked(text[:_CHARACTERS_READ], lexicon)))
