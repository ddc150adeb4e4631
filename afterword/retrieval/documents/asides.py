"""Tell the sentences of a reply that state nothing: questions, headings, courtesies and refusals."""

import re

_APOLOGY = r"(?:(?:i.m |i am )?(?:sorry|afraid)|unfortunately|i apologi[sz]e)\W+(?:but )?"
_IGNORANCE = (
    r"i (?:do not|don.t) (?:know|have (?:enough |any |that |the )?information)"
    r"|i(?: cannot| can.t| could not| couldn.t|(?:.m| am| was) (?:unable|not able) to) (?:find|answer|tell|say)"
    r"|the (?:provided |given )?(?:sources?|documents?|context) (?:provided )?(?:do|does)(?: not|n.t) "
    r"(?:say|contain|mention|provide|specify|state|include|cover)"
    r"|there is (?:no|not enough) information"
)
DECLINES = re.compile(rf"\W*(?:{_APOLOGY})?(?:{_IGNORANCE})(?!.*\b(?:but|however)\b)", re.IGNORECASE)
_COURTESY = re.compile(
    r"\W*(?:if you (?:have|need)\b[^,\d]{0,50},? )?(?:please |just )?"
    r"(?:(?:i )?hope th|thanks?\b|thank you|let me know|feel free to (?:ask|reach)|(?:do not|don.t) hesitate to ask"
    r"|(?:i.m |i.d be )?(?:happy|glad) to|you.re welcome|hello\b|hi\b)(?! to\b)\D{0,60}$"
    r"|\W*(?:(?:that.s a )?(?:great|good) question|sure|certainly|absolutely|of course|no problem)\W*$",
    re.IGNORECASE,
)
# One with a figure is checked all the same, as in "**5 days**".
_HEADING = re.compile(r"#{1,6} \D+$|\*\*[^*\d.!]{1,40}\*\*$")


def is_aside(words: str, *, last: bool) -> bool:
    """A heading has something under it, so the `last` sentence is none."""
    leads_on = words.rstrip("*").endswith(("?", ":", "\uff1f")) or (not last and _HEADING.match(words))
    return bool(leads_on or _COURTESY.match(words) or DECLINES.match(words))
