"""`afterword promote`: serve a stored version to all users or to a share of them, or estimate how it would do."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from afterword.cli.output import print_summary
from afterword.core.summary import Summary
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("version", help="as `afterword versions` lists it")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--share", type=_share, default=1.0, help="of users, such as 0.1 or 10%%; 0 ends a canary")
    how.add_argument("--estimate", action="store_true", help="change nothing; estimate its reward from the logs")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.experiments.stage import promote
    from afterword.tasks.release.store import update_store
    from afterword.tasks.release.versions import stored_version
    from afterword.tasks.run import recorded_run

    version = stored_version(workspace, args.version)
    with recorded_run(workspace, "promote") as current:
        if args.estimate:
            from afterword.tasks.release.experiments.offpolicy import estimate_version
            from afterword.tasks.release.experiments.stage import catch_up

            catch_up(current)
            summary: Summary = current.record(estimate_version(current, version))
        else:
            summary = current.record(promote(current, version, args.share))
        print_summary(summary, as_json=args.json)
        if not args.estimate:
            update_store(current)


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise ArgumentTypeError(f"{text!r} is not a share; give 0.1 or 10% for a tenth of users")
    return share
