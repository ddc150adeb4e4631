"""Decide what others may be shown of one interaction. A run and the overlay both ask here."""

import random
from dataclasses import dataclass

from afterword.core.sharing.answers import Answer, Exchange, has_pictures, private_texts
from afterword.core.sharing.code import unescaped
from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.marking import marked, words_of
from afterword.core.sharing.scrubbing import OMITTED, hidden_in, render, stand_in
from afterword.core.sharing.trajectories import Scrubbed
from afterword.core.tool_calls import ToolCall, name_of, tool_call
from afterword.core.transcripts import transcript

CUT_SHORT = ["length", "max_tokens", "max_output_tokens", "incomplete", "interrupted", "content_filter", "error"]
"""The finish reasons of a response that is no example for anybody, however it was rated."""
LONGEST = 50_000
"""In characters. No prompt has room for a longer example."""


@dataclass(frozen=True, slots=True)
class Shown:
    query: str
    """The query as others may see it, with no stand-ins."""
    example: tuple[str, str] | None = None
    """The query and the answer as an example for others. None where the answer stays with its asker."""
    tool_calls: tuple[ToolCall, ...] = ()


def screen(exchange: Exchange, lexicon: Lexicon, seed: str, for_strangers: Lexicon | None = None) -> Shown:
    """`seed` chooses the stand-ins. A query that a stranger chose shows only what `for_strangers` holds."""
    if len(exchange.query) + len(exchange.answer or "") > LONGEST:
        return Shown(OMITTED)
    if exchange.tool_calls or exchange.shows_state:
        return _screen_step(exchange, Scrubbed(lexicon, for_strangers), random.Random(seed))
    asked = marked(exchange.query, for_strangers or lexicon)
    hidden = hidden_in(asked, strictly=for_strangers is not None)
    query = render(exchange.query, asked, hidden, {})
    if not exchange.answer:
        return Shown(query)
    text = unescaped(exchange.answer)
    plainly = marked(exchange.query, lexicon)
    answer = Answer(exchange, text, lexicon, plainly, hidden_in(plainly) if for_strangers else hidden)
    if answer.is_private():
        return Shown(query)
    stand_ins = _stand_ins(answer, random.Random(seed)) if answer.copied_values else {}
    # What the answer shows anyway need not be left out of a question, and code would seem to have invented it.
    asking = words_of(sentence for sentence in asked if sentence.is_question or answer.is_code)
    shown = {word.key: word.token.text for word in asking if word in hidden and word.key in answer.keys} | stand_ins
    copying = render(exchange.query, asked, hidden, shown) if shown else query
    return Shown(query, (copying, render(text, answer.sentences, frozenset(), stand_ins)))


def _stand_ins(answer: Answer, chance: random.Random) -> dict[str, str]:
    return {key: stand_in(word, chance) for key, word in answer.copied_values.items()}


def _screen_step(exchange: Exchange, scrubbed: Scrubbed, chance: random.Random) -> Shown:
    """Calls can always be shown. Words beside them that are the asker's alone are left out."""

    def state(wording: Scrubbed) -> str:
        return transcript(exchange.messages, wording) if exchange.shows_state else wording.said(exchange.query)

    lexicon, text = scrubbed.lexicon, exchange.answer or ""
    asked = marked(exchange.query, lexicon)
    answer = Answer(exchange, text, lexicon, asked, hidden_in(asked))
    speaks = bool(text) and not answer.is_private()
    if has_pictures(exchange) or not (speaks or exchange.tool_calls):
        return Shown(state(scrubbed))
    stand_ins = _stand_ins(answer, chance) if speaks else {}
    given = "\n".join([exchange.query, *private_texts(exchange, lexicon)])
    wording = scrubbed.for_action(exchange.tool_calls, answer.keys if speaks else set(), stand_ins, given, chance)
    calls = tuple(tool_call(name_of(call), wording.arguments(call)) for call in exchange.tool_calls)
    said = render(text, answer.sentences, frozenset(), wording.stand_ins) if speaks else ""
    return Shown(state(scrubbed), (state(wording), said), calls)
