"""Charts, drawn by matplotlib as inline SVG that the stylesheet colours. Each is None with nothing to draw."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby
from textwrap import shorten
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from markupsafe import Markup

from afterword.tasks.release.report.facts import Row, started

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 8
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.prop_cycle": "cycler(color=['black'])",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "black",
    "grid.alpha": 0.18,
    "axes.labelpad": 10,
    **dict.fromkeys(("date.autoformatter.day", "date.autoformatter.month"), "%d %b"),
    **dict.fromkeys(("date.autoformatter.hour", "date.autoformatter.minute"), "%d %b %H:%M"),
    "lines.linewidth": 1.8,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    "ytick.left": False,
}
# matplotlib's settings belong to the process.
_drawing = threading.Lock()


def version_gains(versions: Sequence[Row]) -> Markup | None:
    compared = [row for row in versions if row["gain"] is not None]
    if not compared:
        return None
    with _axes("gain in grade") as axes:
        axes.axhline(0, linewidth=0.8)
        for x, row in enumerate(compared):
            axes.plot([x, x], [row["gain_low"], row["gain_high"]], gid=row["verdict"])
            axes.plot([x], [row["gain"]], "o", gid=row["verdict"])
        _name_columns(axes, [row["version"] or "refused" for row in compared])
        return _svg(axes, "Gain of each candidate")


def reward_trend(days: Sequence[Row]) -> Markup | None:
    if not days:
        return None
    with _axes("mean reward") as axes:
        axes.plot([row["day"] for row in days], [row["reward"] for row in days], "o-", markersize=3, gid="main")
        axes.set(xlim=(days[0]["day"] - timedelta(1), days[-1]["day"] + timedelta(1)), ylim=(-0.04, 1.04))
        _name_times(axes)
        notes = [f"{row['day']:%d %b}: {row['reward']:.2f} over {row['rated']:,} rated" for row in days]
        return _svg(axes, "Mean reward per day", {"main": notes})


def kpi_charts(points: Sequence[Row]) -> dict[str, Markup]:
    by_kpi = {name: list(rows) for name, rows in groupby(points, lambda row: row["kpi"])}
    return {name: _kpi_lines(rows) for name, rows in by_kpi.items() if len(rows) > 1}


def _kpi_lines(points: Sequence[Row]) -> Markup:
    with _axes("mean") as axes:
        times: Any = [datetime.fromtimestamp(row["time"], UTC) for row in points]
        for name, dashes, width in (("baseline", "--", 1.2), ("explained", "-", 3.5), ("observed", "-", 1.2)):
            axes.plot(times, [row[name] for row in points], dashes, linewidth=width, gid=f"line-{name}")
        _name_times(axes)
        return _svg(axes, "The KPI as observed, its baseline, and the part that answers explain")


def utility_scatter(pairs: Sequence[Row], similarities: Sequence[float]) -> Markup | None:
    if not pairs:
        return None
    with _axes(f"utility by {pairs[0]['scorer']}") as axes:
        axes.axhline(0, linewidth=0.8)
        axes.set_xlabel("similarity of the example to the query")
        notes = {}
        for style, sign in (("pass", 1), ("fail", -1), ("neutral", 0)):
            rows = [row for row, pair in enumerate(pairs) if (pair["utility"] > 0) - (pair["utility"] < 0) == sign]
            points = [similarities[row] for row in rows], [pairs[row]["utility"] for row in rows]
            axes.plot(*points, "o", markersize=4, alpha=0.5, gid=style)
            notes[style] = [
                "\n".join(
                    f"{side}: {shorten(pairs[row][side] or '', 120)}" for side in ("query", "example", "response")
                )
                for row in rows
            ]
        return _svg(axes, "Utility against similarity", notes)


def calls_per_run(runs: Sequence[Row]) -> Markup | None:
    calls = [row["summary"].get("calls", 0) for row in runs]
    if len(runs) < 2 or not any(calls):
        return None
    with _axes("LLM calls") as axes:
        axes.bar(range(len(calls)), calls, width=0.4, color="black", gid="main")
        _name_columns(axes, [f"{started(row['id']):%d %b}" for row in runs])
        return _svg(axes, "LLM calls per run")


@contextmanager
def _axes(y_label: str) -> Iterator["Axes"]:
    """Draw in black, and give each artist the name of a CSS class as its `gid`."""
    from matplotlib import figure, rc_context, rcParamsDefault  # Late: many runs have nothing to draw.

    with _drawing, rc_context({**rcParamsDefault, **_STYLE, "svg.hashsalt": y_label}):
        axes = figure.Figure(figsize=(6.4, 2.5), frameon=False).add_axes((0.13, 0.2, 0.82, 0.74), facecolor="none")
        axes.set_ylabel(y_label)
        axes.locator_params(axis="y", nbins=5)
        yield axes


def _name_columns(axes: "Axes", names: Sequence[str]) -> None:
    step = -(-len(names) // _MOST_LABELS)
    axes.set_xticks(range(0, len(names), step), names[::step])
    axes.set_xlim(-0.5, len(names) - 0.5)


def _name_times(axes: "Axes") -> None:
    from matplotlib.dates import AutoDateFormatter, AutoDateLocator

    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(AutoDateFormatter(locator))


def _svg(axes: "Axes", label: str, notes: Mapping[str, Sequence[str]] | None = None) -> Markup:
    """`notes` are the tooltips of each class's markers. A strict content policy allows no style inside the SVG."""
    drawn, classes = io.StringIO(), {artist.get_gid() for artist in axes.get_children()} - {None}
    figure: Any = axes.figure
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    root = ElementTree.fromstring(drawn.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith("style")]
        rules = (rule.split(": ", 1) for rule in element.attrib.pop("style", "").split("; ") if rule)
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        element.attrib |= {
            name: value.replace("#000000", "currentColor") for name, value in rules if "font" not in name
        }
        if element.tag == "g" and (name := element.attrib.pop("id", None)) in classes:
            element.set("class", str(name))
    for style, texts in (notes or {}).items():
        for marker, text in zip(root.findall(f".//g[@class='{style}']//use"), texts, strict=False):
            ElementTree.SubElement(marker, "title").text = text
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "chart", "role": "img", "aria-label": label}
    return Markup(ElementTree.tostring(root, encoding="unicode"))
