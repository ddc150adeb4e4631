"""The commands that learn from the logs, or measure what was learned."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from afterword.cli.arguments import at_least, count
from afterword.cli.output import print_summary
from afterword.core.errors import AfterwordError, InputError
from afterword.core.progress import log
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace


def configure_demo(parser: ArgumentParser) -> None:
    parser.epilog = "Unless a workspace is named, the demo works in ./demo-workspace, apart from your own."


def run_demo(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.demo import prepare_demo

    if not (args.workspace or os.environ.get("AFTERWORD_WORKSPACE")):
        workspace = Workspace.locate("demo-workspace")
    prepare_demo(workspace)
    with _running_flows(workspace, verbose=args.verbose):
        from afterword.flows.demo import demo_flow

        print_summary(demo_flow(str(workspace.root)), as_json=args.json)


def configure_credit(parser: ArgumentParser) -> None:
    parser.add_argument("--explain", metavar="ID", help="show why this interaction has its reward, and change nothing")
    parser.add_argument("--tenant", help="with --explain: the tenant, where several have that id")
    parser.add_argument("--full", action="store_true", help="credit every interaction again, not only what changed")


def run_credit(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.credit.explain import explain_reward
    from afterword.tasks.credit.stage import assign_credit
    from afterword.tasks.run import recorded_run

    if args.explain is not None:
        print_summary(explain_reward(workspace, args.explain, args.tenant), as_json=args.json)
        return
    if args.tenant is not None:
        raise InputError("--tenant needs --explain.", "Leave it out: credit is worked out for every tenant at once.")
    with recorded_run(workspace, "credit") as run:
        summary = run.record(assign_credit(run, run.models.judge, full=args.full))
    print_summary(summary, as_json=args.json)


def configure_optimize(parser: ArgumentParser) -> None:
    parser.add_argument("--budget", type=count, metavar="N", help="the most LLM calls; 0 makes none")
    parser.add_argument("--no-publish", action="store_true", help="store the new version without serving it")
    parser.add_argument("--dry-run", action="store_true", help="estimate calls, tokens and cost, and make no call")
    parser.add_argument("--force", action="store_true", help="publish even against the gate; this is recorded")


def run_optimize(args: Namespace, workspace: Workspace) -> None:
    if not workspace.snapshot.exists() and not any(workspace.inbox.glob("*")):
        raise InputError(
            f"{workspace.root} holds no logs to learn from.",
            "Load some with `afterword ingest`, or name another folder with --workspace.",
        )
    if args.dry_run:
        from afterword.tasks.ops.estimate import estimate_run

        print_summary(estimate_run(workspace, args.budget), as_json=args.json)
        return
    from afterword.tasks.release.summary import OptimizeSummary
    from afterword.tasks.release.unchanged import unless_unchanged

    def optimize() -> OptimizeSummary:
        with _running_flows(workspace, verbose=args.verbose):
            from afterword.flows.optimize import optimize_flow

            return optimize_flow(str(workspace.root), args.budget, publish=not args.no_publish, force=args.force)

    always = args.force or os.environ.get("PREFECT_API_URL")
    summary = optimize() if always else unless_unchanged(workspace, (args.budget, args.no_publish), optimize)
    print_summary(summary, as_json=args.json)


def configure_watch(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--interval", type=at_least(0.1, float), default=30, metavar="SECONDS", help="between looks; default: 30"
    )
    parser.add_argument(
        "--failures", type=at_least(1, int), default=3, metavar="N", help="that start a learning run; default: 3"
    )
    parser.add_argument(
        "--pause", type=at_least(0, float), default=120, metavar="SECONDS", help="after such a run; default: 120"
    )
    parser.add_argument("--budget", type=count, metavar="N", help="LLM calls a run; default: optimize.budget")
    parser.add_argument("--once", action="store_true", help="look once and exit")


def run_watch(args: Namespace, workspace: Workspace) -> None:
    from afterword.flows.watch import Watcher

    read_settings(workspace)
    watcher = Watcher(workspace, args.failures, args.budget, args.pause)
    if not args.once:
        log.info("Watching %s every %g seconds. Ctrl-C stops it.", workspace.inbox, args.interval)
    while True:
        try:
            if result := watcher.look():
                print_summary(result, as_json=args.json)
                sys.stdout.flush()
        except (AfterwordError, OSError) as error:
            if args.once or isinstance(error, BrokenPipeError):
                raise
            log.error("%s\nThe watch goes on, and will try again.", error)
        if args.once:
            return
        time.sleep(args.interval)


def configure_eval(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a table with `query` or `messages`, and the answer in `expected`")
    parser.add_argument("--limit", type=count, metavar="N", help="answer only the first N rows")
    parser.add_argument("--version", dest="artifact", metavar="V", help="default: the serving version")
    parser.add_argument("--output", type=Path, metavar="F.jsonl", help="write every answer, grade and context here")
    parser.add_argument(
        "--k", type=at_least(1, int), default=5, help="score this many chunks against the column `relevant`"
    )
    parser.add_argument("--retrieval-only", action="store_true", help="answer nothing, and so call no model")
    parser.add_argument("--episodes", action="store_true", help="play each row as an episode, in gate.environment")


def run_eval(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.evaluation import evaluate, write_answers
    from afterword.tasks.release.labelled_file import RELEVANT, read_labelled
    from afterword.tasks.run import recorded_run

    checked_by_code = args.episodes or read_settings(workspace).utility.judge not in ("match", "llm")
    rows = read_labelled(args.file, needs_answers=not checked_by_code)[: args.limit or None]
    steps = [] if args.retrieval_only else [step for step in rows if step.good or checked_by_code]
    if not steps and not any(RELEVANT in step.metadata for step in rows):
        raise InputError(f"No row of {args.file} names its documents.", f"Give their ids in the column `{RELEVANT}`.")
    with recorded_run(workspace, "eval") as run:
        summary, answers = evaluate(run, steps, version=args.artifact, searched=rows, k=args.k, episodes=args.episodes)
        run.record(summary)
    if args.output:
        write_answers(args.output, steps, answers)
    print_summary(summary, as_json=args.json)


@contextmanager
def _running_flows(workspace: Workspace, *, verbose: bool) -> Iterator[None]:
    """Keep Prefect's logs off the terminal. Only Ray's workers need a server where none is configured."""
    on_ray = read_settings(workspace).scale.ray
    if not verbose:
        for name in ("HANDLERS_CONSOLE_LEVEL", "HANDLERS_DEBUG_LEVEL"):
            os.environ.setdefault(f"PREFECT_LOGGING_{name}", "CRITICAL")
        os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    from afterword.flows.runs import SERVERLESS  # noqa: I001 (its package must set Prefect's defaults first)
    from prefect.settings import get_current_settings

    has_server = get_current_settings().api.url
    if on_ray and not has_server:
        log.info("Starting a temporary Prefect server")
    before = SERVERLESS.set(not (on_ray or has_server))
    try:
        yield
    finally:
        SERVERLESS.reset(before)
