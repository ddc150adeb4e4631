"""Find what belongs to one customer in a case: contact details, names, addresses, references and amounts.

A find counts only while few users' interactions hold it, so a shop's own address or a standard fee stays shareable.
These are patterns for English text, not a guarantee.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from afterword.messages import text_of
from afterword.privacy import redact
from afterword.tasks.cases.case import Case

_COMMON_FROM_USERS = 3

_NAME = r"[A-ZÀ-Þ][a-zß-ÿ]+(?:[ '-][A-ZÀ-Þ][a-zß-ÿ]+){0,2}"
_CODE = r"(?=[\w-]{0,30}\d)[A-Za-z\d][\w-]{3,40}"
_RECORDS = (
    "order|account|invoice|ticket|booking|reservation|reference|confirmation|customer|tracking|policy|case|claim"
    "|member(?:ship)?|transaction|parcel|package|shipment|passport|iban|user"
)
_STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|close|terrace|square"

# These name a customer wherever they stand.
_IDENTIFYING = {
    "NAME": re.compile(
        rf"(?:\b(?i:name is|named|i am|i'm|hi|hello|hey|dear|thanks,|thank you,|sorry,|regards,|mrs?\.?|ms\.?|dr\.?)"
        rf",?\s{{1,3}})({_NAME})"
    ),
    "NUMBER": re.compile(
        rf"(?:\b(?i:(?:{_RECORDS})(?: (?:number|no\.?|id|code))?(?: is)?|ending(?: in| with)?):? #?|#)({_CODE})"
        r"|\b([A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,7}|\d{3}-\d\d-\d{4})\b"
    ),
    "ADDRESS": re.compile(
        rf"\b(\d{{1,5}}[A-Za-z]?,? (?:[A-Z][\w'.-]{{0,30}} ){{1,3}}(?i:{_STREETS})\b"
        r"|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"
        r"|[A-ZÄÖÜ]\w{1,30}(?:stra(?:ß|ss)e|weg|platz|gasse|straat) \d{1,4})"
    ),
}
# These do where the sentence is about the customer.
_PARTICULAR = {
    "AMOUNT": re.compile(r"([$€£¥₹] ?\d[\d,.]*\d|\b\d[\d,.]*\d ?(?:[$€£]|(?:USD|EUR|GBP|dollars|euros?|pounds)\b))"),
    "NUMBER": re.compile(r"(?<![\w.,-])((?!(?:19|20)\d\d\b)[A-Za-z-]{0,8}\d{4}[\w-]{0,30})"),
    "NAME": re.compile(r"(?<=[\w,:] )([A-ZÀ-Þ][a-zß-ÿ]+(?:[ -][A-ZÀ-Þ][a-zß-ÿ]+){1,2})\b"),
}
_SENTENCES = re.compile(r"(?<=[.!?])\s+|\n")
_ABOUT_CUSTOMER = re.compile(r"\b(?:i|my|me|mine|you|your|yours)\b", re.IGNORECASE)
_ABOUT_ACCOUNT = re.compile(
    rf"\byour (?:\w+ ){{0,2}}(?:{_RECORDS}|balance|address|bill|refund|payment|salary|name)\b"
    r"|\byou (?:owe|paid|spent|were (?:charged|billed|refunded))\b",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[\w@.'-]*\w")

Find = tuple[str, str]
"""(the text, the placeholder's word)"""


@dataclass(frozen=True, slots=True)
class Personal:
    query: str
    """The query with a placeholder for each find."""
    answer_is_personal: bool


def find_personal(cases: Sequence[Case]) -> list[Personal]:
    """One result for each case, about its query and its good response."""
    finds = [(set(_finds(case.query, _ABOUT_CUSTOMER)), set(_answer_finds(case))) for case in cases]
    holders: dict[str, set[object]] = defaultdict(set)
    for case, (asked, answered) in zip(cases, finds, strict=True):
        for text, _ in asked | answered:
            # Rows without a user may all be one person's.
            holders[text].add((case.asker.tenant, case.asker.user_id))

    def rare(found: set[Find]) -> list[Find]:
        return sorted(
            (find for find in found if len(holders[find[0]]) < _COMMON_FROM_USERS),
            key=lambda find: (-len(find[0]), find),
        )

    results = []
    for case, (asked, answered) in zip(cases, finds, strict=True):
        query, answer = redact(case.query), case.good or ""
        for text, word in rare(asked):
            query = query.replace(text, f"[{word}]")
        repeats_query = any(_mentions(answer, find) for find in rare(asked))
        personal = repeats_query or bool(rare(answered)) or _leans_on_tools(case)
        results.append(Personal(query, personal))
    return results


def _finds(text: str, about: re.Pattern[str] | None) -> Iterator[Find]:
    """Particulars count in the sentences that match `about`; in all, if it is None."""
    sentences = [sentence for sentence in _SENTENCES.split(text) if about is None or about.search(sentence)]
    for patterns, texts in ((_IDENTIFYING, [text]), (_PARTICULAR, sentences)):
        for word, pattern in patterns.items():
            yield from ((match[match.lastindex or 0], word) for part in texts for match in pattern.finditer(part))


def _answer_finds(case: Case) -> Iterator[Find]:
    """An operator's correction is taken to state general facts, unless it speaks of the customer's account."""
    if not case.good:
        return
    vetted = case.corrected and case.trusted
    yield from _finds(case.good, _ABOUT_ACCOUNT if vetted else _ABOUT_CUSTOMER)
    if (masked := redact(case.good)) != case.good:
        yield " ".join(sorted(set(_WORDS.findall(case.good)) - set(_WORDS.findall(masked)))), "CONTACT"
    earlier = "\n".join(text_of(turn.get("content")) for turn in case.messages[:-1])
    if earlier:
        yield from (find for find in _finds(case.good, None) if find[0] in earlier)
        yield from (find for find in _finds(earlier, _ABOUT_CUSTOMER) if _mentions(case.good, find))


def _mentions(answer: str, find: Find) -> bool:
    """A first name or a surname alone is enough, and so is an amount without its currency."""
    text, word = find
    parts = text.split() if word == "NAME" else [text.strip("$€£¥₹ ")]
    return any(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", answer) for part in parts)


def _leans_on_tools(case: Case) -> bool:
    """Whether the answer repeats anything that only a tool's result said."""
    results = [text_of(turn.get("content")) for turn in case.history if turn.get("role") in ("tool", "function")]
    if not results or not case.good:
        return False
    said = set(_WORDS.findall(f"{case.system}\n{case.query}".casefold()))
    repeated = set(_WORDS.findall("\n".join(results).casefold())) & set(_WORDS.findall(case.good.casefold()))
    return any(len(word) > 3 or not word.isalpha() for word in repeated - said)
