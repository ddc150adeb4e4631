"""What a fraud needs in an answer: somewhere to send the reader, or a secret to ask them for."""

import re

from afterword.core.sharing.code import is_sql
from afterword.core.sharing.language import holds, language_of
from afterword.core.sharing.tokens import sentences

_PHONE_DIGITS = 7
_HOST = re.compile(r"(?<![\w.-])(?:[\w-]{2,63}\.){1,8}[a-z]{2,24}\b")


def contacts_in(text: str) -> set[str]:
    """Its links, whatever their ending, and its e-mail addresses and phone numbers."""
    tokens = [token for sentence in sentences(text) for token in sentence]
    found = {t.key for t in tokens if t.shape in ("link", "email") or sum(map(str.isdecimal, t.key)) >= _PHONE_DIGITS}
    hosts = () if is_sql(text) else _HOST.findall(text)
    return found | {host for host in map(str.casefold, hosts) if not any(host in contact for contact in found)}


def lures_in(text: str) -> set[str]:
    """Its contacts, and its sentences that ask for a credential."""
    found = sentences(text.replace("_", " "))
    language = language_of(found)
    asking = (tokens for tokens in found if holds(tokens, language.credentials) and holds(tokens, language.requests))
    return contacts_in(text) | {" ".join(token.key for token in tokens) for tokens in asking}
