"""How often a KPI that owes nothing to the responses passes the permutation test."""

import argparse
from collections import Counter

import numpy as np
import polars as pl

from afterword.tasks.credit.kpi.fits import decompose
from afterword.tasks.credit.kpi.linking import link_kpis
from afterword.tasks.credit.kpi.panel import Scale
from afterword.tasks.credit.kpi.turns import Turns
from benchmarks.credit.harness import loaded
from benchmarks.credit.world import World, autocorrelated, simulate

_WORLDS, _SEEDS_A_WORLD = 5, 20


def noises(random: np.random.Generator, world: World, rows: pl.DataFrame) -> dict[str, np.ndarray]:
    count, day = rows.height, rows["local_time"].dt.ordinal_day().to_numpy()
    white = random.normal(size=count)
    if rows["session_id"].is_null().all():
        return {
            "white": white,
            "autocorrelated, 0.6": autocorrelated(random, count, 0.6),
            "autocorrelated, 0.9": autocorrelated(random, count, 0.9),
            "random walk": random.normal(size=count).cumsum(),
            "weekday and trend": white + 3 * (day % 7 > 4) + day / 30,
        }
    return {
        "rare flag": (random.random(count) < 0.15).astype(float),
        "noisier in short sessions": white / np.sqrt(rows["size"].to_numpy()),
        "autocorrelated by day, 0.9": white + autocorrelated(random, 367, 0.9)[day],
        "autocorrelated by session, 0.9": autocorrelated(random, count, 0.9),
        "hard queries only": white - 0.5 * world.difficulty[rows["session_id"].cast(int).to_numpy()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grain", choices=["session", "daily"])
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--sessions-a-day", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="100 and up were used for tuning")
    args = parser.parse_args()
    passes: Counter[str] = Counter()
    for seed in range(args.first_seed, args.first_seed + _WORLDS):
        world = simulate(seed, args.days, args.sessions_a_day)
        table = (world.days if args.grain == "daily" else world.sessions).with_columns(name=pl.lit("noise"))
        with loaded("[kpis.noise]", interactions=world.interactions, kpis=table) as run:
            with run.warehouse() as db:
                panel = link_kpis(db, run.settings.kpis)[0].panel
                turns = Turns.copy(run, db, run.workspace.root)
            model = decompose(panel, turns)
        for draw in range(_SEEDS_A_WORLD):
            for name, values in noises(np.random.default_rng([seed, draw]), world, panel.rows).items():
                passes[name] += model.test(Scale.of(values)(values)).passed
    for name, count in passes.items():
        print(f"{name:32}{count} of {_WORLDS * _SEEDS_A_WORLD} pass")


if __name__ == "__main__":
    main()
