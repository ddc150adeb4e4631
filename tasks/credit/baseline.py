"""What a KPI would have been anyway: its level, volume, trend and weekday."""

import numpy as np
import polars as pl
from scipy import sparse

from afterword.tasks.credit.panel import Floats, Panel

_ROWS_PER_TERM = 10
_ROWS_PER_TIME_BIN = 40
_MOST_LEVELS = 200
_PERIODS_PER_KNOT = 45


def covariates(panel: Panel, rows: pl.DataFrame) -> sparse.csr_array:
    """One column per term of the baseline, for `rows` of the panel. Few rows get few terms."""
    size = rows["size"].to_numpy().astype(float)
    columns = [np.ones((rows.height, 1)), _levels(rows["series"]), *_calendar(panel, rows)]
    if rows["volume"].n_unique() > 1:
        columns.append(np.log1p(rows["volume"].to_numpy())[:, None])
    if panel.grain == "user":
        columns.append(np.log(size)[:, None])
    if panel.is_total:
        columns.append(size[:, None] / size.mean())
    return sparse.hstack([sparse.csr_array(column) for column in columns], format="csr")


def span(columns: Floats) -> Floats:
    """An orthonormal basis of the columns, however many of them are redundant."""
    variances, axes = np.linalg.eigh(columns.T @ columns)
    kept = variances > variances.max(initial=0) * 1e-11
    return np.asarray(columns @ (axes[:, kept] / np.sqrt(variances[kept])))


def without(basis: Floats, values: Floats) -> Floats:
    """Remove what an orthonormal basis explains."""
    basis = basis.astype(values.dtype, copy=False)
    return values - basis @ (basis.T @ values)


def _calendar(panel: Panel, rows: pl.DataFrame) -> list[Floats | sparse.csr_array]:
    times = rows["local_time"]
    if times.null_count() > rows.height / 2:
        return []
    times = times.fill_null(times.median())
    days = times.dt.epoch("s").to_numpy() / 86_400
    columns = [_levels(times.dt.weekday(), least=3)]
    if panel.grain == "system":
        knots = np.linspace(days.min(), days.max(), 2 + min(times.n_unique() // _PERIODS_PER_KNOT, _MOST_LEVELS))
        columns += [np.interp(days, knots, peak)[:, None] for peak in np.eye(len(knots))]
        columns.append(_levels(times.dt.hour(), least=3))
    else:
        # Steps rather than a line: a bad day is shared by all of its sessions.
        day = np.floor(days)
        bins = np.quantile(day, np.linspace(0, 1, min(rows.height // _ROWS_PER_TIME_BIN, _MOST_LEVELS), endpoint=False))
        columns += [_levels(pl.Series(np.searchsorted(bins, day, side="right"))), (day - day.mean())[:, None] / 365]
    return columns


def _levels(labels: pl.Series, least: int = _ROWS_PER_TERM) -> sparse.csr_array:
    """An indicator for each of the commonest labels that has at least `least` rows."""
    codes = labels.rank("dense").to_numpy().astype(int) - 1
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    indicators = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return indicators[:, common[counts[common] >= least]]
