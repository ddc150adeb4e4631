"""How well credit ranks responses by their true effect, from a session KPI and from a daily one."""

import argparse

from benchmarks.credit.harness import METHODS, credit_by_method, report, spearman
from benchmarks.credit.world import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grain", choices=["session", "daily"])
    parser.add_argument("--days", type=int, nargs="+", default=[30, 60, 120])
    parser.add_argument("--sessions-a-day", type=int, default=100)
    parser.add_argument("--drift", type=float, default=0.5, help="how far the mix of responses varies between days")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="100 and up were used for tuning")
    args = parser.parse_args()
    for days in args.days:
        figures: dict[str, list[float]] = {method: [] for method in METHODS}
        summaries = []
        for seed in args.seeds:
            world = simulate(seed, days, args.sessions_a_day, args.drift)
            kpi, options = (world.days, 'window = "7d"') if args.grain == "daily" else (world.sessions, "")
            rows, summary = credit_by_method(world.interactions, kpi, options)
            summaries.append(summary)
            for method in METHODS:
                figures[method].append(spearman(rows[method], world.effects))
        passed = sum(summary.status == "explained" for summary in summaries)
        timings = ", ".join(str(summary.timing) for summary in summaries)
        report(f"{days} days: {passed} of {len(summaries)} pass the test; timing {timings}", figures)


if __name__ == "__main__":
    main()
