"""Tell the numbers that name a rule, step, page or version from the figures that a sentence states."""

import re

from afterword.retrieval.documents.terms import NUMERALS

_NUMBER = rf"(?:[a-z]?\d+(?:\.\d+)*[a-z]?(?:\((?:\d+|[a-z]{{1,3}})\))*|{NUMERALS.replace(' ', '|')})"
_NAME = (
    r"(?:\b(?:(?:rule|(?:sub)?section|step|page|version|revision|release|edition|article|clause|paragraph|chapter|part"
    r"|item|point|policy|guideline|annex|appendix|schedule|exhibit|table|figure|(?:foot)?note|question|faq|line|slide)s?"
    r"|(?:no|nr|pp?|pg|sec|art|para|ch|fig|rev|ver)\.|rev|id:|no:)(?: no\.| number)?:? ?#?|\u00a7+ ?|#|\bv\.?(?=\d))"
)
_UNITS = {
    "time": r"(?:working |business |calendar )?(?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day|week|month|year)s?\b",
    "money": r"[$\u00a2-\u00a5\u20a0-\u20bf]|(?:euro|dollar|pound|cent|franc|rupee)s?\b|(?:eur|usd|gbp|chf|inr|yen)\b",
    "share": r"%|per ?cent",
}
# In "we release 5 days after", a label's word stands before a figure.
_WHOLE = rf"(?![\w]|[.,]\d|[ -]?(?:{'|'.join(_UNITS.values())}))"
_LABEL = rf"{_NAME}{_NUMBER}{_WHOLE}(?:(?: of | ?[-\u2013/] ?| and | to ){_NUMBER}{_WHOLE})?"
_OPENING = r"^[ \t*_>#|\u2022-]*"
_NUMBERING = re.compile(
    rf"{_OPENING}(?:[(\[]?{_LABEL}[*_)\]]*(?:[:.]|\s[-\u2013\u2014])"
    rf"|\(?{_NUMBER}(?:[.)]| [-\u2013\u2014](?! ?\d))(?=\s+\S)|\d+(?:\.\d+){{2,}}\.$"
    rf"|\d+(?:\.\d+)+{_WHOLE}(?= (?-i:[A-Z][a-z]))|\u7b2c\d+[\u6761\u689d\u7ae0\u8282\u6b65])",
    re.IGNORECASE | re.MULTILINE,
)
# Whatever the language, as in "Regel 4: " or "Q4) ".
_HEADING = re.compile(
    rf"{_OPENING}(?:[^\W\d]+\.?[ -]?)?#?{_NUMBER}[*_]*(?:[:.)]|\s[-\u2013\u2014|](?! ?\d))[*_]*(?=\s+\S)",
    re.IGNORECASE,
)
_LABELS = re.compile(_LABEL, re.IGNORECASE)


def without_numbering(text: str) -> str:
    """Drop what numbers a line, as "Step 2:" or "4.1" does."""
    return _NUMBERING.sub(" ", text)


def without_labels(sentence: str) -> str:
    """Also drop its references, as in "see section 4.2"."""
    return _LABELS.sub(" ", _HEADING.sub(" ", without_numbering(sentence)))


def unit_of(before: str, after: str) -> str | None:
    """Time, money or a share, from the text on either side of a figure."""
    if re.search(rf"(?:{_UNITS['money']}) ?$", before[-8:], re.IGNORECASE):
        return "money"
    unit = re.sub(r"^(?: ?(?:[-\u2013]|to|or) ?\d+)?[ -]?", "", after[:40])
    return next((name for name, pattern in _UNITS.items() if re.match(pattern, unit, re.IGNORECASE)), None)
