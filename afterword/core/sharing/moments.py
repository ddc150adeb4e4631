"""A clock on which a crowd of accounts cannot pass for a long time."""

from collections.abc import Hashable, Iterable

_DAY = 86_400
_CROWD = 120

AT_ONCE = 1.0
"""Two moments are apart if a day lies between them, or visits by more users than a fraud has accounts."""


def moments(visits: Iterable[tuple[Hashable, str | None, float]]) -> list[float]:
    """`visits` are (tenant, user, epoch seconds), oldest first. Each tenant has its own clock."""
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
