"""Time and peak memory of `afterword credit` on 100,000 and 1,000,000 interactions, with embeddings cached. Linux."""

import argparse
import subprocess
import sys
import time

import polars as pl

from benchmarks.credit.harness import loaded
from benchmarks.credit.world import simulate

_DAYS, _TURNS_A_SESSION = 200, 2.5
# The peak is read in the process itself: the figure that a parent gets includes the parent's own.
_COMMAND = """
import re, sys, time
from afterword.cli.main import main
assert main(["credit", "--workspace", sys.argv[1]]) == 0
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    for size in parser.parse_args().sizes:
        world = simulate(0, _DAYS, round(size / _DAYS / _TURNS_A_SESSION))
        tables = {"resolved": world.sessions, "daily": world.days}
        kpis = pl.concat([table.with_columns(name=pl.lit(name)) for name, table in tables.items()], how="diagonal")
        with loaded("", interactions=world.interactions, kpis=kpis) as run:
            for column in ("query", "response"):
                run.embedder.queries(world.interactions[column].unique().to_list())
            for method in ("equal", "decomposition"):
                run.workspace.settings_file.write_text("".join(f'[kpis.{n}]\nmethod = "{method}"\n' for n in tables))
                started = time.perf_counter()
                command = [sys.executable, "-c", _COMMAND, str(run.workspace.root)]
                *said, last = subprocess.check_output(command, text=True).splitlines()
                seconds, (processor, peak) = time.perf_counter() - started, map(float, last.split())
                cost = f"{seconds:.1f} s ({processor:.1f} s of CPU), {peak / 2**20:.2f} GB"
                print(f"{world.interactions.height:,} by {method}: {cost}. {said[0]}", flush=True)


if __name__ == "__main__":
    main()
