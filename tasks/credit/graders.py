"""Grade the outcomes that are text, and the steps of episodes."""

from collections import deque
from collections.abc import Sequence

import polars as pl

from afterword.checks.user_code import load_function
from afterword.core.steps import Key
from afterword.core.summary import plural
from afterword.tasks.credit.episodes import credit_steps
from afterword.tasks.credit.follow_ups import FollowUpGrader
from afterword.tasks.credit.parts import Part
from afterword.tasks.credit.tool_results import RAN, RewardSignal, grade_tool_call
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run

_KEPT = ("tenant", "interaction_id", "trusted", "given_at", "position", "source")
_SIGNAL = {"reward": pl.Float64, "confidence": pl.Float64, "reason": pl.String, "is_weak": pl.Boolean}
_MOST_UNSETTLED = 5000


class Graders:
    """For all parts of a run. The judge is used only if the settings ask."""

    def __init__(self, run: Run, judge: Llm | None) -> None:
        named, self._run = run.settings.rewards.tool_function, run
        self._function = load_function(named, run.workspace, setting="rewards.tool_function") if named else None
        self._follow_ups = FollowUpGrader(run.embedder, judge if run.settings.rewards.judge else None)
        self._failures, self._first_failure = 0, ""
        self.unsettled = deque[Key](maxlen=_MOST_UNSETTLED)
        """The last interactions that the judge has not answered on, or that the user's function failed on."""

    def grade(self, part: Part) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return a row for each text that says something about its interaction, and one for each step."""
        frames = [_with_signals(part.texts.empty(), [])]
        for block in part.texts.blocks("reading outcomes"):
            frames += [self._tool_results(block.filter(source="tool")), self._said(block.filter(source="follow_up"))]
        graded = pl.concat(frames)
        failed_calls = set(graded.filter(source="tool", reward=0).select("tenant", "interaction_id").iter_rows())
        return graded, credit_steps(part.episodes, failed_calls, self._run.embedder)

    def warnings(self) -> list[str]:
        warning = (
            f"`rewards.tool_function` failed on {plural(self._failures, 'tool result')}, first {self._first_failure}. "
            "They give no reward until the function is fixed."
        )
        return [warning] if self._failures else []

    def _tool_results(self, results: pl.DataFrame) -> pl.DataFrame:
        """One that the user's function fails on does not stop the run."""
        signals: list[RewardSignal | None] = []
        for tenant, name, query, response, output in results.select(*_KEPT[:2], "query", "response", "text").rows():
            try:
                signals.append(grade_tool_call(self._function, query, response or "", output))
            except Exception as error:
                signals.append(None)
                self.unsettled.append((tenant, name))
                self._failures += 1
                self._first_failure = self._first_failure or f"on {name} with {type(error).__name__}: {error}"
        return _with_signals(results, signals)

    def _said(self, said: pl.DataFrame) -> pl.DataFrame:
        if not said.height:
            return _with_signals(said, [])
        signals = self._follow_ups.grade(
            *(said[name].fill_null("").to_list() for name in ("query", "response", "text"))
        )
        if self._run.settings.rewards.judge:
            self.unsettled.extend(said.select(_KEPT[:2]).row(row) for row in self._follow_ups.unjudged)
        return _with_signals(said, signals)


def _with_signals(block: pl.DataFrame, signals: Sequence[RewardSignal | None]) -> pl.DataFrame:
    known = pl.Series([signal is not None for signal in signals], dtype=pl.Boolean)
    rows = [(*signal, signal is RAN) for signal in signals if signal]
    return block.select(_KEPT).filter(known).hstack(pl.DataFrame(rows, schema=_SIGNAL, orient="row"))
