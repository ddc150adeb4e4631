"""Read the outcomes that are text: tool results, follow-ups and comments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from afterword.core.summary import plural
from afterword.tasks.credit.follow_ups import FollowUpReader
from afterword.tasks.credit.spool import Spool
from afterword.tasks.credit.tools import RAN, Reading, read_tool_output

_KEPT = ("tenant", "interaction_id", "trusted", "given_at", "position", "source")
_READ = {"reward": pl.Float64, "confidence": pl.Float64, "reason": pl.String, "is_weak": pl.Boolean}


@dataclass
class ToolReader:
    """Asks the user's function first, if there is one. A row that it fails on does not stop the run."""

    function: Callable[..., Any] | None = None
    failures: int = 0
    first_failure: str = ""

    def read(self, interaction_id: str, query: str, response: str | None, output: str) -> Reading | None:
        try:
            reward = self.function(query, response or "", output) if self.function else None
            if reward is None:
                return read_tool_output(output)
            if not isinstance(reward, Real | np.bool_) or not 0 <= float(reward) <= 1:
                raise ValueError("it must return a number from 0 to 1, or None")
        except Exception as error:
            self.failures += 1
            self.first_failure = self.first_failure or f"on {interaction_id} with {type(error).__name__}: {error}"
            return None
        return Reading(float(reward), 1.0, "your function graded the tool's result")

    def warnings(self) -> Iterable[str]:
        if self.failures:
            yield (
                f"`rewards.tool_function` failed on {plural(self.failures, 'tool result')}, "
                f"first {self.first_failure}. They give no reward until the function is fixed."
            )


def read_outcomes(texts: Spool, tools: ToolReader, follow_ups: FollowUpReader) -> pl.DataFrame:
    """Return a row for each text that says something about its interaction."""
    frames = [_with_readings(texts.empty(), [])]
    for block in texts.blocks("reading outcomes"):
        results, said = (block.filter(source=source) for source in ("tool", "follow_up"))
        rows = results.select("interaction_id", "query", "response", "text").iter_rows()
        frames.append(_with_readings(results, [tools.read(*row) for row in rows]))
        if said.height:
            columns = (said[name].fill_null("").to_list() for name in ("query", "response", "text"))
            frames.append(_with_readings(said, follow_ups.read(*columns)))
    return pl.concat(frames)


def _with_readings(block: pl.DataFrame, readings: list[Reading | None]) -> pl.DataFrame:
    known = pl.Series([reading is not None for reading in readings], dtype=pl.Boolean)
    rows = [(*reading, reading == RAN) for reading in readings if reading]
    return block.select(_KEPT).filter(known).hstack(pl.DataFrame(rows, schema=_READ, orient="row"))
