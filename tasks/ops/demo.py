"""The demo's sample, and its held-out answers before and after learning."""

import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from shlex import quote
from textwrap import shorten

from afterword.core.errors import InputError
from afterword.core.summary import Summary
from afterword.settings.template import settings_template
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.release.evaluation import Answer, evaluate
from afterword.tasks.release.labelled_file import read_labelled
from afterword.tasks.run import Run

_SAMPLE = Path(str(files("afterword.data")))
_MARK = "demo"


@dataclass(frozen=True)
class HeldOut:
    query: str
    expected: str | None
    before: Answer
    after: Answer

    def lines(self) -> Iterator[str]:
        yield f"{self.query}  (expected: {self.expected})"
        for name, answer in (("before", self.before), ("after", self.after)):
            yield f"  {name:6}  {'right' if answer.right else 'wrong'}  {shorten(answer.text, 90)}"
        best = {context["kind"]: context for context in reversed(self.after.contexts)}
        for kind, context in sorted(best.items()):
            yield f"    {kind}: " + shorten(" -> ".join(filter(None, (context["text"], context["response"]))), 90)


@dataclass(frozen=True)
class DemoSummary:
    workspace: str
    ingest: Summary
    optimize: Summary
    held_out: Sequence[HeldOut]

    def lines(self) -> Iterator[str]:
        yield from (*self.ingest.lines(), "", *self.optimize.lines(), "")
        yield "Held-out queries, answered by the model just now, with the best context of each kind:"
        for item in self.held_out:
            yield from ("", *item.lines())
        before, after = (sum(getattr(i, side).right for i in self.held_out) for side in ("before", "after"))
        yield from ("", f"Right answers: {before} of {len(self.held_out)} before, {after} after.")
        yield f"See what was learned, in your browser: {_program()} ui --workspace {quote(self.workspace)}"


def _program() -> str:
    """`make demo` runs in an environment that the shell has not activated."""
    installed = shutil.which("afterword", path=sysconfig.get_path("scripts"))
    return quote(installed) if installed and installed != shutil.which("afterword") else "afterword"


def sample_files() -> list[str]:
    return [str(_SAMPLE / name) for name in ("logs.jsonl", "kpis.csv", "documents")]


def prepare_demo(workspace: Workspace) -> None:
    """Write the sample's settings unless there are some. The sample is never mixed into a workspace that has data."""
    mark = workspace.state / _MARK
    if not mark.exists() and any(path.exists() for path in (workspace.snapshot, workspace.inbox, workspace.artifacts)):
        raise InputError(
            f"{workspace.root} holds data of your own, and the demo would add its sample to it.",
            "Name an empty folder with --workspace.",
        )
    write_text(mark, "")
    settings = workspace.settings_file
    if not settings.exists() or settings.read_bytes() == settings_template().encode():
        write_text(settings, (_SAMPLE / "afterword.toml").read_text(encoding="utf-8"))


def answer_held_out(run: Run) -> list[HeldOut]:
    steps = read_labelled(_SAMPLE / "held_out.jsonl")
    _, answers = evaluate(run, steps, arms=("none", "artifact"))
    return [
        HeldOut(step.query, step.good.text, old, new)
        for step, old, new in zip(steps, answers["none"], answers["artifact"], strict=True)
    ]
