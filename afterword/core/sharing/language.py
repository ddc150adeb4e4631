"""What is known of a language before any log is read. In one that has no word lists, only evidence counts."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property, lru_cache
from importlib.resources import files

from afterword.core.sharing.tokens import Token

Words = frozenset[str]


@dataclass(frozen=True, eq=False)
class Language:
    """In the lists, a hyphen joins the tokens of a phrase."""

    function: Words
    """Words that say nothing by themselves."""
    common: Words
    """Everyday words that tell nothing of a person's health, money trouble, family, beliefs or the law."""
    endings: Words
    """A word is as common as it is without one of these. `ies>y` puts `y` in the ending's place."""
    figures: Words
    """Numbers and dates in letters."""
    sensitive: Words
    """Words that need more evidence than others. A `*` stands for any ending."""
    personal: Words
    """These make a sentence one about a person."""
    introductions: Words
    """A name follows these."""
    titles: Words
    """These are part of it, too."""
    greetings: Words
    """A capitalised word after these is a name."""
    secrets: Words
    """A secret may follow these, directly or after one of the `copulas`."""
    copulas: Words
    credentials: Words
    requests: Words
    """With one of the `credentials`, these make a sentence ask the reader for it."""
    streets: Words
    well_known: Words
    """Proper nouns that are nobody's name."""
    capitalises_nouns: bool

    @lru_cache(maxsize=1 << 16)  # noqa: B019  There are few languages, and they are never freed.
    def is_common(self, word: str) -> bool:
        if "_" in word:
            return all(part in self.function or self.is_common(part) for part in word.split("_"))
        stems = (word.removesuffix(old) + new for old, new in self._endings if word.endswith(old))
        return word in self.common or any(len(stem) > 2 and stem in self.common for stem in stems)

    def is_sensitive(self, tokens: Sequence[Token], place: int) -> bool:
        if tokens[place].key.startswith(self._sensitive_stems):
            return True
        begins = place + 1 < len(tokens) and f"{tokens[place].key}-{tokens[place + 1].key}" in self.sensitive
        return begins or ends_with(tokens, place + 1, self.sensitive)

    @cached_property
    def _endings(self) -> list[tuple[str, str]]:
        return [(old, new) for old, _, new in (ending.partition(">") for ending in self.endings)]

    @cached_property
    def _sensitive_stems(self) -> tuple[str, ...]:
        return tuple(word[:-1] for word in self.sensitive if word.endswith("*"))


def ends_with(tokens: Sequence[Token], end: int, phrases: Words) -> bool:
    """Whether the tokens before `end` finish with one of the phrases, which have three tokens at most."""
    if end < 1 or tokens[end - 1].key not in _tails(phrases):
        return False
    phrase = ""
    for place in range(end - 1, max(end - 4, -1), -1):
        phrase = f"{tokens[place].key}-{phrase}" if phrase else tokens[place].key
        if phrase in phrases:
            return True
    return False


def holds(tokens: Sequence[Token], phrases: Words) -> bool:
    return any(ends_with(tokens, end, phrases) for end in range(1, len(tokens) + 1))


def language_of(sentences: Sequence[Sequence[Token]]) -> Language:
    """The one that has the most of the text's function words. English words turn up in all, so each includes them."""
    keys = [token.key for tokens in sentences for token in tokens]
    languages = _languages()
    counts = [0 if own.isdisjoint(keys) else sum(map(own.__contains__, keys)) for own, _ in languages]
    return languages[counts.index(max(counts))][1]


@cache
def _tails(phrases: Words) -> Words:
    """Whatever may be the last token of one of them."""
    return frozenset(phrase.split("-", cuts)[-1] for phrase in phrases for cuts in range(phrase.count("-") + 1))


@cache
def _languages() -> list[tuple[Words, Language]]:
    """Each with the function words that are its own, English first."""
    paths = (path for path in files("afterword.core.sharing.languages").iterdir() if path.name.endswith(".toml"))
    lists = {path.name: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}
    english, names = lists["en.toml"], [field.name for field in fields(Language)][:-1]

    def merged(own: dict[str, str]) -> Language:
        words = (frozenset(f"{english[name]} {own.get(name, '')}".casefold().split()) for name in names)
        return Language(*words, bool(own.get("capitalises_nouns")))  # type: ignore[call-arg, arg-type]

    ordered = sorted(lists.items(), key=lambda item: (item[1] is not english, item[0]))
    return [(frozenset(own["function"].casefold().split()), merged(own)) for _, own in ordered]
