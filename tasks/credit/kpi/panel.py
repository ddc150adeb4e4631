"""A KPI's usable rows, tied to the interactions that could have moved each of them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

Grain = Literal["session", "user", "system"]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]

# What a decomposed credit can be owed to, by the name of its group of features.
DRIVERS = {
    "signals": "its relevance, length, feedback, follow-up or tool result",
    "response": "the kind of response",
    "reaction": "what the user or a tool said next",
    "query_by_response": "how this response fares on such queries",
    "ending": "whether the session ended with it",
    "own": "its own row's result",
    "cohort": "the cohort that it belongs to",
}

_TAIL = 0.02
_LONGEST_DELAY_TRIED = 14
_HALF_LIFE_IN_PERIODS = 1.5


@dataclass(frozen=True)
class Panel:
    """Interactions are numbered by `turn`. A cell holds those that always count together: one, or a period's.

    `rows` has value, size, volume, series, group and local_time, and keeps rows that share their noise adjacent.
    """

    grain: Grain
    is_total: bool
    rows: pl.DataFrame
    # Each turn's cell; -1 for a turn that no row depends on.
    cells: Ints
    # For each way of weighing time, the weight in each row of each of a cell's interactions.
    profiles: dict[str, sparse.csc_array]
    # How many interactions each cell holds, which in a large warehouse are more than the turns at hand.
    counts: Floats

    @property
    def values(self) -> Floats:
        return self.rows["value"].to_numpy()

    @property
    def observations(self) -> int:
        """Sessions, user rows or periods."""
        return self.rows["step"].n_unique() if self.grain == "system" else self.rows.height

    def main_rows(self, profile: str) -> Ints:
        """For each cell, the row in which it weighs most; where `profile` gives it no weight, a row that covers it."""
        weights = (self.profiles[profile] + 1e-9 * self.profiles["equal"]).tocoo()
        order = np.argsort(weights.data, kind="stable")
        rows = np.zeros(weights.shape[1], int)
        rows[weights.col[order]] = weights.row[order]
        return rows

    def reach(self, profile: str) -> Floats:
        """For each cell, the weight of one of its interactions over all rows."""
        return np.asarray(self.profiles[profile].sum(axis=0))

    def per_turn(self, per_cell: Floats) -> Floats:
        return np.where(self.cells >= 0, per_cell[self.cells], 0.0)


@dataclass(frozen=True)
class Scale:
    """Puts a KPI's values in standard units."""

    largest: float
    bounds: tuple[float, float] = (-np.inf, np.inf)
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, values: Floats) -> "Scale":
        """One huge order must not set every credit."""
        scale = cls(float(np.abs(values).max()))
        low, high = np.quantile(scale(values), [_TAIL, 1 - _TAIL], method="nearest").tolist()
        if high > low:
            scale = replace(scale, bounds=(low - (high - low) / 2, high + (high - low) / 2))
        return replace(scale, mean=float(scale(values).mean()), spread=float(scale(values).std()))

    @property
    def unit(self) -> float:
        return self.spread * self.largest

    def __call__(self, values: Floats) -> Floats:
        return np.asarray((np.clip(values / self.largest, *self.bounds) - self.mean) / self.spread)


@dataclass(frozen=True)
class Attribution:
    """Per row: the baseline and the sum of credits. Per turn: the rest.

    The effect is how good the turn was, and `error` its standard error. The reach is the turn's weight over all rows;
    its credit is effect * reach, apart from any for ending a session.
    """

    baseline: Floats
    credited: Floats
    credit: Floats
    credit_error: Floats
    effect: Floats
    error: Floats
    reach: Floats
    profile: str
    # For each turn, a place in DRIVERS.
    driver: Ints | None = None

    def in_units(self, units: Scale) -> "Attribution":
        """Undo the standardising of the values."""
        level, scale = units.mean * units.largest, units.unit
        return replace(
            self,
            baseline=level + scale * self.baseline,
            credited=scale * self.credited,
            credit=scale * self.credit,
            credit_error=scale * self.credit_error,
            effect=scale * self.effect,
            error=scale * self.error,
        )


def session_panel(grain: Grain, rows: pl.DataFrame, turns: int, *, is_total: bool) -> Panel:
    """For sessions and users, whose rows list their `turns` oldest first, with each one's `ages` in half-lives."""
    sizes = rows["size"].to_numpy()
    row = np.repeat(np.arange(rows.height), sizes)
    turn, age = rows["turns"].explode().to_numpy(), rows["ages"].explode().to_numpy()
    is_last = np.zeros(len(turn))
    is_last[np.cumsum(sizes) - 1] = 1
    profiles = {}
    for name, weights in {
        "equal": np.ones(len(turn)),
        "time_decay": 0.5 ** np.minimum(age, 60),
        "last_touch": is_last,
    }.items():
        scale = (sizes if is_total else 1) / np.bincount(row, weights)
        profiles[name] = sparse.csc_array((weights * scale[row], (row, turn)), shape=(rows.height, turns))
    cells = np.full(turns, -1)
    cells[turn] = turn
    return Panel(grain, is_total, rows.drop("turns", "ages"), cells, profiles, (cells >= 0).astype(float))


def period_panel(rows: pl.DataFrame, sizes: Ints, *, is_total: bool) -> Panel:
    """For system-wide rows, which list the `cells` in their window and how many periods back, `lags`, each lies.

    `sizes` counts each cell's interactions. The panel has no turns yet.
    """
    row = np.repeat(np.arange(rows.height), rows["cells"].list.len().to_numpy())
    cell, lag = rows["cells"].explode().to_numpy(), rows["lags"].explode().to_numpy()
    counts = np.where(np.isin(np.arange(len(sizes)), cell), sizes, 0.0)
    lags = np.arange(lag.max() + 1)
    shapes = {"equal": np.ones(len(lags)), "time_decay": 0.5 ** (lags / _HALF_LIFE_IN_PERIODS), "last_touch": lags == 0}
    shapes |= {f"delay_{delay}": lags == delay for delay in lags[1 : _LONGEST_DELAY_TRIED + 1]}
    profiles = {}
    for name, shape in shapes.items():
        weights = shape[lag] / shape.sum()
        if not is_total:
            weights /= np.maximum(np.bincount(row, weights * counts[cell]), 1e-300)[row]
        profiles[name] = sparse.csc_array((weights, (row, cell)), shape=(rows.height, len(counts)))
    return Panel("system", is_total, rows.drop("cells", "lags"), np.zeros(0, int), profiles, counts)
