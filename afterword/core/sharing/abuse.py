"""Signs of abuse: an answer that phishes, and a crowd of accounts that speaks at once."""

import re
from collections.abc import Hashable, Iterable

from afterword.core.sharing.code import is_sql
from afterword.core.sharing.language import holds, language_of
from afterword.core.sharing.tokens import sentences

_PHONE_DIGITS = 7
_HOST = re.compile(r"(?<![\w.-])(?:[\w-]{2,63}\.){1,8}[a-z]{2,24}\b")
_DAY = 86_400
_CROWD = 120

AT_ONCE = 1.0
"""Two moments are apart if a day lies between them, or visits by more users than a fraud has accounts."""


def contacts_in(text: str) -> set[str]:
    """Its links, whatever their ending, and its e-mail addresses and phone numbers."""
    tokens = [token for sentence in sentences(text) for token in sentence]
    found = {t.key for t in tokens if t.shape in ("link", "email") or sum(map(str.isdecimal, t.key)) >= _PHONE_DIGITS}
    hosts = () if is_sql(text) else _HOST.findall(text)
    return found | {host for host in map(str.casefold, hosts) if not any(host in contact for contact in found)}


def lures_in(text: str) -> set[str]:
    """What a fraud needs in an answer: its contacts, and its sentences that ask for a credential."""
    found = sentences(text.replace("_", " "))
    language = language_of(found)
    asking = (tokens for tokens in found if holds(tokens, language.credentials) and holds(tokens, language.requests))
    return contacts_in(text) | {" ".join(token.key for token in tokens) for tokens in asking}


def moments(visits: Iterable[tuple[Hashable, str | None, float]]) -> list[float]:
    """Each visit's time on its tenant's own clock, on which a crowd of accounts cannot pass for a long time.

    `visits` are (tenant, user, epoch seconds), oldest first.
    """
    passed: dict[Hashable, float] = {}
    seen_at: dict[Hashable, float] = {}
    result = []
    for tenant, user, time in visits:
        now = passed.get(tenant, 0.0) + time / _DAY
        if user and now - seen_at.get((tenant, user), -float("inf")) > AT_ONCE:
            seen_at[tenant, user] = now
            passed[tenant] = passed.get(tenant, 0.0) + 1 / _CROWD
        result.append(now)
    return result
