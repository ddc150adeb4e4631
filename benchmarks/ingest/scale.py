"""Time the load of a large native log against a bare DuckDB load, and the load of 1% more rows.

python -m benchmarks.ingest.scale [--rows 1000000] [--repeats 3] [--times 10] [--no-ids]

Every measurement is a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks.common import banking77

# One row in 200 is delivered twice, one in 10,000 has an impossible score, and half carry a score.
_LOG = """
copy (
    select
        if($ids, 'call-' || md5(n::varchar)[:20], null) as id,
        strftime(timestamp '2025-01-01' + to_seconds(n), '%Y-%m-%dT%H:%M:%SZ') as timestamp,
        texts[1 + (hash(n, 1) % len(texts))::int] as query,
        concat_ws(' ', texts[1 + (hash(n, 2) % len(texts))::int], texts[1 + (hash(n, 3) % len(texts))::int], n)
            as response,
        's' || n // 4 as session_id,
        'u' || hash(n // 4) % 50000 as user_id,
        'support' as task,
        'gpt-4o-mini' as model,
        case when n % 10000 = 5000 then 7 when n % 2 = 0 then hash(n, 4) % 2 end as score,
        {'channel': ['web', 'app', 'phone'][1 + n % 3], 'latency_ms': hash(n, 5) % 3000} as metadata
    from (select if(i % 200 = 199, i - 1, i) as n, getvariable('texts') as texts from range($start, $stop) as t(i))
) to $path (format json)
"""


def write_log(path: Path, start: int, stop: int, *, ids: bool) -> None:
    with duckdb.connect() as db:
        db.execute("set enable_progress_bar = false")
        db.execute("set variable texts = ?", [[query for query, _ in banking77("train")]])
        db.execute(_LOG, {"path": str(path), "start": start, "stop": stop, "ids": ids})


def bare(log: Path, folder: Path) -> dict[str, float]:
    began, cpu = time.perf_counter(), time.process_time()
    with duckdb.connect(folder / "bare.duckdb") as db:
        db.execute("set enable_progress_bar = false")
        db.execute("create table log as from read_json(?)", [str(log)])
    return {"load": time.perf_counter() - began, "cpu": time.process_time() - cpu}


def ingest(log: Path, folder: Path) -> dict[str, float]:
    """Start-up is the imports, and opening the warehouse to record the run."""
    began = time.perf_counter()
    import pandas  # noqa: F401 - Arrow imports it at its first use.

    from afterword.storage.workspace import Workspace
    from afterword.tasks.ingest.stage import ingest_paths
    from afterword.tasks.run import recorded_run

    with recorded_run(Workspace(folder), "ingest") as run:
        started, cpu = time.perf_counter(), time.process_time()
        summary = ingest_paths(run, [log])
        loaded, cpu = time.perf_counter(), time.process_time() - cpu
    assert not summary.errors, summary.errors
    times = {"start_up": started - began, "load": loaded - started, "snapshot": time.perf_counter() - loaded}
    return times | {
        "cpu": cpu,
        "loaded": summary.loaded,
        "duplicates": summary.duplicates,
        "rejected": summary.rejected,
    }


def measure(what: str, log: Path, folder: Path) -> dict[str, float]:
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "benchmarks.ingest.scale", "--measure", what, str(log), str(folder)]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(what, log.name, result, file=sys.stderr)
    return result


def one_round(scratch: Path, log: Path, more: Path, *, growing: bool = True) -> dict[str, dict[str, float]]:
    results = {"bare": measure("bare", log, scratch / "w")}
    (scratch / "w" / "bare.duckdb").unlink()
    results["full"] = measure("ingest", log, scratch / "w")
    if growing:
        size = log.stat().st_size
        with log.open("ab") as file:
            file.write(more.read_bytes())
            file.flush()
            results["grown by 1%"] = measure("ingest", log, scratch / "w")
            file.truncate(size)
        results["1% in a new file"] = measure("ingest", more.with_name("next.jsonl"), scratch / "w")
    shutil.rmtree(scratch / "w")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--times", type=int, help="also load a log this many times as long, once")
    parser.add_argument("--no-ids", action="store_true", help="leave the ids out, so that they must be derived")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        what, log, folder = args.measure
        result = {"bare": bare, "ingest": ingest}[what](Path(log), Path(folder))
        print(json.dumps(result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch, rows, step = Path(folder), args.rows, args.rows // 100
        log, more = scratch / "log.jsonl", scratch / "more.jsonl"
        spans = {log: (0, rows), more: (rows, rows + step), scratch / "next.jsonl": (rows + step, rows + 2 * step)}
        for path, span in spans.items():
            write_log(path, *span, ids=not args.no_ids)
        print(f"{rows:,} rows, {log.stat().st_size / 1e6:,.0f} MB")
        rounds = [one_round(scratch, log, more) for _ in range(args.repeats)]
        medians = {
            name: {key: statistics.median(one[name][key] for one in rounds) for key in figures}
            for name, figures in rounds[0].items()
        }
        if args.times:
            write_log(log, 0, rows * args.times, ids=not args.no_ids)
            longer = one_round(scratch, log, more, growing=False)
            medians |= {f"{name}, {args.times} times the rows": figures for name, figures in longer.items()}
    for name, figures in medians.items():
        base = "bare" if name == "full" or name.startswith("bare") else "full"
        wall, cpu = (figures[key] / medians[base][key] for key in ("load", "cpu"))
        listed = ", ".join(f"{key} {value:,.2f}" for key, value in figures.items())
        print(f"{name}: {wall:.3f} x {base} ({cpu:.3f} x its CPU time); {listed}")


if __name__ == "__main__":
    main()
