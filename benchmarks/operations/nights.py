"""What a night costs beside the first run, on a long history and on a tenth of it, and how its credit compares. Linux.

The log is the simulated desk of `benchmarks.credit.world`, with every query made distinct, a score on one interaction
in twenty, a KPI for each session and a daily one. Each run is the nightly flow at budget 0, in a process of its own
and without a Prefect server.
"""

import argparse
import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from afterword.settings.models import EncoderSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import exported_encoder
from afterword.tasks.warehouse.connection import open_snapshot
from benchmarks.common import CACHE, afterword
from benchmarks.credit.harness import spearman
from benchmarks.credit.world import World, simulate

_DAYS, _TURNS_A_SESSION = 500, 2.5
_SETTINGS = """
[encoder]
model = "{encoder}"
[ingest.sources.desk]
location = "logs/*.jsonl"
[kpis.resolved]
[kpis.daily]
"""
# The peak is read in the process itself: the figure that a parent gets includes the parent's own.
_NIGHT = """
import re, sys, time
started = time.perf_counter()
from afterword.flows.nightly import nightly_flow
from afterword.flows.runs import SERVERLESS
SERVERLESS.set(True)
summary = nightly_flow(sys.argv[1], 0)
assert summary.status in ("published", "refused"), summary.message
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - started, time.process_time(), peak, summary.status)
"""
_STAGES = """
    select command, epoch(finished_at - started_at) from runs
    where command <> 'nightly' and started_at >= (select max(started_at) from runs where command = 'nightly')
    order by started_at
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor: float
    gigabytes: float

    def over(self, other: "Cost") -> str:
        ratios = (ours / theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        return "{:.3f} in time, {:.3f} in processor time, {:.2f} in memory".format(*ratios)


def cheap_encoder(layers: int) -> str:
    """The default encoder with only its first layers."""
    if not (folder := CACHE / "nights" / f"encoder-{layers}").exists():
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(EncoderSettings().model, device="cpu", config_kwargs={"num_hidden_layers": layers})
        model.save(str(folder))
    return str(folder)


def write_days(world: World, workspace: Workspace, first: int, end: int, *, since: int) -> int:
    """Write what these days bring to a log that began on the day `since`. Return how many interactions that is."""
    start = world.interactions["timestamp"].dt.truncate("1d").min()
    day = ((pl.col("timestamp") - start) / timedelta(days=1)).floor()
    logged = world.interactions.with_columns(
        query=pl.format("{} My reference is {}.", "query", "id"),
        score=pl.when(np.arange(len(world.effects)) % 20 == 0).then(pl.Series(world.effects > 0).cast(pl.Int8)),
    ).filter(day >= since)
    sessions = world.sessions.join(logged, on="session_id", how="semi").with_columns(name=pl.lit("resolved"))
    days = world.days.filter(day >= since).with_columns(name=pl.lit("daily"))
    (folder := workspace.root / "logs").mkdir(parents=True, exist_ok=True)
    for name, rows in {"a-log": logged, "b-sessions": sessions, "c-days": days}.items():
        rows.filter(day.is_between(first, end - 1)).write_ndjson(folder / f"{first:04}-{name}.jsonl")
    return logged.filter(day.is_between(first, end - 1)).height


def night(workspace: Workspace, label: str) -> Cost:
    *_, last = subprocess.check_output([sys.executable, "-c", _NIGHT, str(workspace.root)], text=True).splitlines()
    (seconds, processor, peak), status = map(float, last.split()[:3]), last.split()[3]
    with open_snapshot(workspace) as db:
        stages = ", ".join(f"{name} {time:.1f}" for name, time in db.execute(_STAGES).fetchall())
    print(f"{label}, {status}: {seconds:.1f} s ({stages}), {processor:.1f} s of CPU, {peak / 2**20:.2f} GB", flush=True)
    return Cost(seconds, processor, peak / 2**20)


def credits(workspace: Workspace) -> pl.DataFrame:
    with open_snapshot(workspace) as db:
        return pl.DataFrame(db.sql("select kpi, interaction_id, credit from credits").to_arrow_table())


def compare_credit(workspace: Workspace, first: pl.DataFrame) -> None:
    incremental = credits(workspace)
    afterword(workspace.root, "credit", "--full")
    both = incremental.join(credits(workspace), on=["kpi", "interaction_id"], how="full", coalesce=True).fill_null(0)
    for (kpi,), rows in both.sort("kpi").group_by("kpi", maintain_order=True):
        new = rows.join(first.filter(pl.col("credit") != 0), on=["kpi", "interaction_id"], how="anti")
        whole, fresh = (spearman(part["credit"], part["credit_right"]) for part in (rows, new))
        print(f"{kpi}: rank correlation with full credit {whole:.4f}; for the {new.height:,} new ones {fresh:.4f}")


def sizes(workspace: Workspace) -> str:
    places = {"snapshot": workspace.snapshot, "partitions": workspace.partitions, "cache": workspace.cache}
    return ", ".join(
        f"{name} {sum(file.stat().st_size for file in (path, *path.rglob('*')) if file.is_file()) / 1e6:,.0f} MB"
        for name, path in places.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interactions", type=int, default=1_000_000)
    parser.add_argument("--layers", type=int, default=1, help="of the default encoder's six")
    parser.add_argument("--only", choices=["short", "long"])
    args = parser.parse_args()
    world = simulate(0, _DAYS + 8, round(args.interactions / _DAYS / _TURNS_A_SESSION))
    encoder, same = cheap_encoder(args.layers), []
    exported_encoder(encoder)
    for name, since in {"short": _DAYS - _DAYS // 10, "long": 0}.items():
        if args.only not in (None, name):
            continue
        shutil.rmtree((workspace := Workspace(Path(CACHE, "nights", name))).root, ignore_errors=True)
        rows = write_days(world, workspace, since, _DAYS, since=since)
        workspace.settings_file.write_text(_SETTINGS.format(encoder=encoder))
        first = night(workspace, f"first run on {rows:,}")
        print(sizes(workspace))
        credited = credits(workspace)
        same.append(night(workspace, f"{write_days(world, workspace, _DAYS, _DAYS + 2, since=since):,} new"))
        if name == "long":
            later = night(workspace, f"{write_days(world, workspace, _DAYS + 2, _DAYS + 7, since=since):,} new")
            print(f"a night with 1% new, over the first run: {later.over(first)}")
            compare_credit(workspace, credited)
    if len(same) == 2:
        print(f"the same night on ten times the history: {same[1].over(same[0])}")


if __name__ == "__main__":
    main()
