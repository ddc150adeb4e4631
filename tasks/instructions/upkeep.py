"""Keep the pool of instructions small and true: merge, settle conflicts, measure again, and retire."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.catalogue import Listing
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.instructions.reach import conflict, rows_of
from afterword.tasks.instructions.sampling import MOST_KEYS
from afterword.tasks.instructions.trials import Bench

_SAME_TEXT = 0.92
_SAME_QUERY = 0.8
_RECHECKED = 6
# An instruction retires once it has done no net good over this many of its latest trials.
_WINDOW = 12


def admit(new: Listing, pool: Sequence[Listing], corpus: Corpus, embedder: Embedder) -> list[Listing]:
    """Add an accepted instruction. A duplicate widens the older one's reach, and a conflict retires the older one."""
    result, merged = [], False
    for old in pool:
        if (
            old.status not in ("active", "pending")
            or old.context.scope != new.context.scope
            or "helps" not in old.details
        ):
            result.append(old)
        elif conflict(old, new):
            outdated = old.review != "pinned" and _overlap(old, new, corpus) > 0.5
            result.append(_retired(old, f"{new.context.id} gives its queries a newer answer") if outdated else old)
        elif not merged and np.dot(*embedder.queries([old.context.text, new.context.text])) >= _SAME_TEXT:
            result.append(_widened(old, new.details["helps"], new.details["withheld"]))
            new, merged = replace(new, status="discarded", reason=f"it is merged into {old.context.id}"), True
        else:
            result.append(old)
    return [*result, new]


def recheck(listing: Listing, bench: Bench, rows: Sequence[int], setup: str) -> Listing:
    """Try an instruction on new cases that it is served to; under another model, on its own cases again."""
    corpus, history = bench.model.evidence.corpus, listing.details.get("rechecks", [])
    rows = rows[-_RECHECKED:]
    if listing.details.get("setup") != setup:
        history, rows = [], rows_of(listing, listing.details["helps"], corpus)[-_WINDOW:]
    effect = bench.effect(listing.context, rows)
    history = [*history, *((row in effect.helped) - (row in effect.harmed) for row in effect.tried)][-_WINDOW:]
    helped, harmed = ([corpus.cases[row].id for row in side] for side in (effect.helped, effect.harmed))
    listing = _widened(listing, helped, harmed)
    listing = replace(listing, details={**listing.details, "rechecks": history, "setup": setup})
    if len(history) == _WINDOW and sum(history) <= 0 and not (listing.authored or listing.review == "pinned"):
        return _retired(listing, f"beside the other contexts it did no net good in its last {_WINDOW} trials")
    return listing


def cap(pool: Sequence[Listing], size: int) -> list[Listing]:
    """What a person vouched for stays longest, then what helps the most queries."""
    active = [listing for listing in pool if listing.status == "active"]
    active.sort(key=lambda listing: (listing.vouched, len(listing.details.get("helps", ()))), reverse=True)
    over = {listing.context.id for listing in active[size:] if listing.review != "pinned"}
    return [_retired(listing, "the pool is full") if listing.context.id in over else listing for listing in pool]


def _overlap(old: Listing, new: Listing, corpus: Corpus) -> float:
    olds, news = (corpus.vectors[rows_of(listing, listing.details["helps"], corpus)] for listing in (old, new))
    return float(((olds @ news.T).max(axis=1, initial=-1) >= _SAME_QUERY).mean()) if len(olds) else 1.0


def _widened(listing: Listing, helped: Sequence[str], withheld: Sequence[str]) -> Listing:
    helps = [name for name in dict.fromkeys([*listing.details["helps"], *helped]) if name not in withheld]
    barred = [name for name in dict.fromkeys([*withheld, *listing.details["withheld"]]) if name not in helped]
    details = {**listing.details, "helps": helps[-MOST_KEYS:], "withheld": barred[: 3 * MOST_KEYS]}
    return replace(listing, details=details)


def _retired(listing: Listing, reason: str) -> Listing:
    return replace(listing, status="retired", reason=reason)
