"""Find and mask e-mail addresses, phone numbers, card numbers, IBANs and keys in text.

Phone numbers are found by patterns: `phonenumbers` needs a region, and with one takes order numbers for phones.
"""

import re
from typing import Any

from stdnum import iban, luhn

# Every pattern starts only at the edge of a token and repeats within bounds, so a scan takes linear time.
_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    r"|(?<![\w-])(?:"
    r"(?:sk|pk|rk)[-_](?=[\w-]{0,200}[0-9A-Z])[\w-]{16,}"
    r"|(?:gh[pousr]|hf|gsk|npm|whsec)_[A-Za-z0-9]{20,}"
    r"|(?:github_pat_|lsv2_|glpat-|xox[abeprs]-|AIza)[\w-]{16,}"
    r"|(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
_LABELLED_KEY = re.compile(
    r"(\bbearer\s{1,3}|(?:api[ _-]?key|secret(?:[ _-]?(?:access[ _-]?)?key)?|token|password)"
    r"""["']?\s{0,3}(?:[:=]|\bis\b)\s{0,3}["']?)(?=[^\s"']{0,200}\d)(?=[^\s"']{0,200}[a-z])[^\s"',;]{8,}""",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}")
_DIGIT_GROUPS = re.compile(r"(?<![\w-])(?<!\d\.)(?:\d{13,19}|\d{4}(?:[ .-]\d{3,6}){2,4})(?![\w-]|\.\d)")
# A lookahead, because it runs on into the words after an IBAN, which may be another.
_IBAN = re.compile(r"(?<![A-Za-z\d])(?=([A-Za-z]{2}\d\d(?:[ \xa0\u202f.-]?[A-Za-z\d]){11,30})(?![A-Za-z\d]))")
# `phonenumbers` passes over a number that is mistyped, or that other digits follow.
_PHONE = re.compile(
    r"(?<![\w+-])(?<!\d[.,/:])(?:"
    r"\+\d(?:[ .()-]{0,2}\d){7,14}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|\(?0[1-9](?:\)? ?\d){8,10}"
    r"|0[1-9]\d{0,3}[/-]\d{3,4}[ -]?\d{3,4}"
    r"|0[1-9](?:[.-]\d\d){4}"
    r")(?![\w-]|[.,:]\d)"
)
# A bare run of digits could be an order number, so it counts only after a word that announces a phone number.
_LABELLED_PHONE = re.compile(
    r"(\b(?:(?:tele)?phone|tel|mobile|cell|fax|whatsapp|(?:call|text|reach|ring) (?:me|us))\b[^\d\n]{0,20})"
    r"\d(?:[ .-]?\d){6,13}(?![\w-])",
    re.IGNORECASE,
)
_SUSPECT = re.compile(r"[\d@_]|-----|sk-|pk-|eyJ|A[KS]IA|AIza|xox|glpat")


def redact(text: str) -> str:
    """Replace each find with `[EMAIL]`, `[PHONE]`, `[CARD]`, `[IBAN]` or `[KEY]`. Names and postal addresses stay."""
    if not _SUSPECT.search(text):
        return text
    text = _LABELLED_KEY.sub(r"\1[KEY]", _KEY.sub("[KEY]", text))
    text = _DIGIT_GROUPS.sub(_without_card, _without_ibans(_EMAIL.sub("[EMAIL]", text)))
    return _LABELLED_PHONE.sub(r"\1[PHONE]", _PHONE.sub("[PHONE]", text))


def has_private_data(text: str) -> bool:
    return redact(text) != text


def redact_all(value: Any) -> Any:
    """Redact every string in a JSON value, keeping its shape."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_all(inner) for key, inner in value.items()}
    return [redact_all(inner) for inner in value] if isinstance(value, list) else value


def _without_ibans(text: str) -> str:
    """The national checks are left out: some look the bank up in a list, which ages."""
    kept, done = [], 0
    for match in _IBAN.finditer(text):
        for group in re.finditer(r"\w+", match[1]):
            if iban.is_valid(match[1][: group.end()], check_country=False):
                kept.append(text[done : match.start()])
                done = match.start() + group.end()
    return "[IBAN]".join([*kept, text[done:]])


def _without_card(match: re.Match[str]) -> str:
    """Issuers' numbers start with 2 to 6. The last group may be a security code that follows the number."""
    found = match[0]
    for number in (found, re.sub(r"[ .-]\d{3,4}$", "", found)):
        digits = "".join(str(int(digit)) for digit in number if digit.isdecimal())
        if re.fullmatch(r"[2-6]\d{12,18}", digits) and luhn.is_valid(digits):
            return "[CARD]" + found[len(number) :]
    return found
