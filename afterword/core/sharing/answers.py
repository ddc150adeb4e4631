"""Decide whether an answer is its asker's alone, and which of its values it copies from the query."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from afterword.core.messages import SYSTEM_ROLES, Message, last_user_turn, text_of
from afterword.core.sharing.code import is_code, values_in
from afterword.core.sharing.language import ends_with
from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.marking import GENERAL, IDENTIFYING, Mark, Sentence, Word, marked, words_of
from afterword.core.sharing.scrubbing import hidden_in
from afterword.core.sharing.tokens import sentence_texts
from afterword.core.tool_calls import ToolCall, is_command

_TOOL_ROLES = ("tool", "function")
_NEW_IN_AN_ANSWER = 7
_FIELD_VALUE = re.compile(r"""[:=] ?["']?$""")


@dataclass(frozen=True)
class Exchange:
    """One interaction, as the sharing rules see it."""

    query: str
    answer: str | None
    messages: Sequence[Message] = ()
    """The `recent_messages` of the request."""
    looked_up: Sequence[str] = ()
    """The tool results, records and passages that were logged beside it."""
    by_operator: bool = False
    """Whether the answer is a trusted correction."""
    is_label: bool = False
    """Whether the answer is one word, in a task whose answers mostly are."""
    tool_calls: Sequence[ToolCall] = ()
    shows_state: bool = False
    """Whether its example is an agent's state, with the calls and results that the answer rests on."""


def has_pictures(exchange: Exchange) -> bool:
    parts = (part for turn in exchange.messages if isinstance(turn.get("content"), list) for part in turn["content"])
    return any(isinstance(part, dict) and "text" not in part for part in parts)


def private_texts(exchange: Exchange, lexicon: Lexicon) -> list[str]:
    """All that the model was given for this asker alone, the query aside."""
    return [*_earlier_turns(exchange), *_records(exchange, lexicon)]


def _earlier_turns(exchange: Exchange, roles: Container[str] = ("user", "assistant")) -> list[str]:
    asking, turns = last_user_turn(exchange.messages), enumerate(exchange.messages)
    return [text_of(turn.get("content")) for place, turn in turns if place != asking and turn.get("role", "") in roles]


def _records(exchange: Exchange, lexicon: Lexicon) -> Iterator[str]:
    for message in exchange.messages:
        if message.get("role") in SYSTEM_ROLES:
            yield _split_prompt(text_of(message.get("content")), lexicon)[1]
        elif message.get("role") in _TOOL_ROLES:
            yield text_of(message.get("content"))
    yield from exchange.looked_up


@lru_cache(maxsize=64)
def _split_prompt(system: str, lexicon: Lexicon) -> tuple[frozenset[str], str]:
    """The words of its common part, and the text of the rest."""
    parts = list(sentence_texts(system))
    common = "\n".join(part for part in parts if part in lexicon.prompts)
    keys = frozenset(word.key for word in words_of(marked(common, lexicon)))
    return keys, "\n".join(part for part in parts if part not in lexicon.prompts)


class Answer:
    def __init__(
        self, exchange: Exchange, text: str, lexicon: Lexicon, asked: Sequence[Sentence], hidden: set[Word]
    ) -> None:
        self.sentences = marked(text, lexicon)
        self.is_code = is_code(text)
        self.keys = {word.key for word in words_of(self.sentences)}
        self._text, self._exchange, self._lexicon, self._asked = text, exchange, lexicon, asked
        self._withheld = {word.key: word for word in sorted(hidden, key=lambda word: word.token.start)}

    def is_private(self) -> bool:
        if self._rests_on_what_is_not_shown():
            return True
        if self._exchange.is_label and len(words := list(words_of(self.sentences))) == 1:
            coined = (
                words[0].mark in (Mark.RARE, Mark.FIGURE) and "_" in self._text and self.keys.isdisjoint(self._withheld)
            )
            if words[0].mark in GENERAL or coined:
                return False
        judge = self._names_somebody if self._exchange.by_operator else self._is_rare
        return any(map(judge, self.sentences)) or self._repeats_hidden_phrases()

    @cached_property
    def copied_values(self) -> dict[str, Word]:
        """In prose only names and identifiers: another word or figure in its place would make the answer false."""
        own = {word.key: word for word in words_of(self.sentences)}
        copied = {key: word for key, word in self._withheld.items() if key in own}
        if self._exchange.shows_state:
            sources = self._given | copied
            values = {key: word for key, word in sources.items() if _is_a_value(word, own[key])}
            if is_command(self._text):
                # Its arguments are values as a call's are, alone or in a rare combination.
                phrases = {key for pair in self._repeated_phrases([*self._asked, *self._earlier]) for key in pair}
                rare = {key for key in sources if own[key].mark is not Mark.KNOWN}
                return {key: own[key] for key in list(own)[1:] if key in phrases | rare} | values
            return values
        if not self.is_code:
            return {key: word for key, word in copied.items() if {word.mark, own[key].mark} & IDENTIFYING}
        whole_passage = len(self._repeated_phrases(self._asked)) > 2
        is_value = values_in(self._text)
        names = {word.key for word in words_of(self.sentences) if not is_value(word.token)}
        return {
            key: word
            for key, word in copied.items()
            if key not in names and (word.mark not in GENERAL or (whole_passage and key not in self._prompted))
        }

    def _is_rare(self, sentence: Sentence) -> bool:
        """For a response. Being an everyday word is not enough for one that it took from the asker's own material."""
        own = [word for word in sentence.content if word.key not in self.copied_values]
        for word in own:
            taken = word.key in self._given or (word.key in self._withheld and not self.is_code)
            harmless = word.mark is Mark.COMMON or (word.mark is Mark.FIGURE and _is_small(word, sentence))
            if not (word.mark is Mark.KNOWN or self._is_operators(word, sentence) or (harmless and not taken)):
                return True
        handed = self._prompted | {word.key for word in words_of(self._asked)}
        return sum(handed.isdisjoint(pair) for pair in sentence.new_phrases(own)) > _NEW_IN_AN_ANSWER

    def _names_somebody(self, sentence: Sentence) -> bool:
        """For a correction, whose words are the operator's unless they name somebody or tell of them."""
        for word in sentence.content:
            if word.mark is Mark.KNOWN or word.key in self.copied_values or self._is_operators(word, sentence):
                continue
            source = self._withheld.get(word.key) or self._given.get(word.key)
            if word.token.shape == "link" and not source:
                continue
            if {word.mark, (source or word).mark} & {*IDENTIFYING, Mark.SENSITIVE} or word.key in self._field_values:
                return True
            if word.mark is Mark.FIGURE and (word.key in self._given or _is_somebodys(word, sentence)):
                return True
            if self._may_be_a_name(word, source, sentence):
                return True
        return False

    def _may_be_a_name(self, word: Word, source: Word | None, sentence: Sentence) -> bool:
        """A proper noun that a model takes for no person's may be the operator's, or what was asked about."""
        proper = word.proper or (source and source.proper)
        if word.mark is not Mark.RARE or not proper or word.key in sentence.language.well_known:
            return False
        unchecked = self._lexicon.names is None and word.token.text.lower() != word.token.text.upper()
        if unchecked or source is None:
            return unchecked
        return not any(s.is_question and source in s.words and source.clause == s.words[-1].clause for s in self._asked)

    def _is_operators(self, word: Word, sentence: Sentence) -> bool:
        told = word.key in self._withheld or word.key in self._given or sentence.is_personal
        return word.mark is Mark.SENSITIVE and word.key in self._lexicon.published and not told

    def _repeats_hidden_phrases(self) -> bool:
        """Whether it repeats a rare combination of words that the query is not shown with."""
        if self.is_code:
            return False
        repeated = [pair for pair in self._repeated_phrases(self._asked) if self._withheld.keys() & pair]
        repeated += self._repeated_phrases(self._earlier)
        told = [pair for pair in repeated if self.copied_values.keys().isdisjoint(pair)]
        return len(told) > 2 * self._exchange.by_operator

    def _rests_on_what_is_not_shown(self) -> bool:
        """An example has neither a picture nor a tool's result, so it would teach the model to make them up."""
        messages = self._exchange.messages
        if has_pictures(self._exchange):
            return True
        if self._exchange.shows_state:
            return False
        results = (text_of(turn.get("content")) for turn in messages if turn.get("role") in _TOOL_ROLES)
        told = {word.key for text in results for word in words_of(marked(text, self._lexicon))} & self.keys
        return bool(told and told - self._prompted - {word.key for word in words_of(self._asked)})

    def _repeated_phrases(self, source: Sequence[Sentence]) -> list[tuple[str, str]]:
        own = {pair for sentence in self.sentences for pair in sentence.new_phrases()}
        return list(own and own & {pair for sentence in source for pair in sentence.new_phrases()})

    @cached_property
    def _earlier(self) -> list[Sentence]:
        """Of the user's earlier turns, those that could not be shown whole."""
        turns = (marked(text, self._lexicon) for text in _earlier_turns(self._exchange, ["user"]))
        return [sentence for turn in turns if hidden_in(turn) for sentence in turn]

    @cached_property
    def _prompted(self) -> frozenset[str]:
        systems = (text_of(m.get("content")) for m in self._exchange.messages if m.get("role") in SYSTEM_ROLES)
        return frozenset().union(*(_split_prompt(system, self._lexicon)[0] for system in systems))

    @cached_property
    def _sources(self) -> list[tuple[str, Word]]:
        """The answer's words where they stand in the asker's own material, unless the query shows them too."""
        wanted = self.keys - {word.key for word in words_of(self._asked) if word.key not in self._withheld}
        if not wanted:
            return []
        texts, turns = _records(self._exchange, self._lexicon), _earlier_turns(self._exchange)
        found = [(text, word) for text in texts for word in words_of(marked(text, self._lexicon))]
        found += [(text, word) for text in turns for word in hidden_in(marked(text, self._lexicon))]
        return [(text, word) for text, word in found if word.key in wanted]

    @cached_property
    def _given(self) -> dict[str, Word]:
        """Each as it is most suspect."""
        return {word.key: word for _, word in sorted(self._sources, key=lambda x: (x[1].mark.value, x[1].proper))}

    @cached_property
    def _field_values(self) -> set[str]:
        starts = ((text, word.key, word.token.start) for text, word in self._sources)
        return {key for text, key, start in starts if _FIELD_VALUE.search(text, max(start - 3, 0), start)}


def _is_a_value(source: Word, copy: Word) -> bool:
    """An agent's example shows where a value came from, so the same stand-in in both places keeps the answer true."""
    named = copy.mark is Mark.RARE and (source.proper or copy.proper or copy.token.text.isupper())
    figure = copy.mark is Mark.FIGURE and copy.token.shape == "number"
    return bool({source.mark, copy.mark} & IDENTIFYING) or named or figure


def _digits(figure: Word) -> int:
    return sum(map(str.isdecimal, figure.key))


def _is_told(figure: Word, sentence: Sentence) -> bool:
    """As in "your balance is 120", unlike "return your order within 100 days"."""
    tokens, language, place = [word.token for word in sentence.words], sentence.language, sentence.words.index(figure)
    return sentence.is_personal and any(ends_with(tokens, place, cue) for cue in (language.copulas, language.personal))


def _is_somebodys(figure: Word, sentence: Sentence) -> bool:
    return _digits(figure) > (2 if _is_told(figure, sentence) else 3) and sentence.is_personal


def _is_small(figure: Word, sentence: Sentence) -> bool:
    """Such as the 5 of "within 5 days": short, with a unit, and said of nobody."""
    has_unit = figure is not sentence.content[-1]
    return (
        _digits(figure) <= 2
        and (has_unit or not (_digits(figure) or sentence.is_personal))
        and not _is_told(figure, sentence)
    )
