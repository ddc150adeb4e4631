"""Parse the command line, run one command, and turn failures into messages and exit codes."""

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from afterword.cli.output import printable, show_progress_only
from afterword.core.errors import AfterwordError
from afterword.storage.workspace import Workspace

# Each command's module and summary. The module has `configure_NAME(parser)` and `run_NAME(args, workspace)`. To start
# quickly, it is imported only when the command is called, and imports batch code only inside `run_NAME`.
COMMANDS = {
    "init": ("admin", "write a commented settings file"),
    "doctor": ("admin", "check the settings, models and workspace"),
    "demo": ("learn", "run the whole loop on a small sample"),
    "ingest": ("ingest", "load logs, outcomes, KPIs and documents"),
    "credit": ("learn", "work out rewards and KPI credit"),
    "optimize": ("learn", "learn from the warehouse, gate the result and publish it"),
    "compose": ("serve", "show the prompt that serving would build"),
    "eval": ("learn", "compare answers with no context, with similarity and with the artifact"),
    "sql": ("sql", "query the warehouse"),
    "review": ("review", "inspect, approve, reject, pin, edit and add contexts"),
    "ui": ("ui", "open the review page: see what was learned, why, and decide"),
    "versions": ("release", "list the published versions"),
    "promote": ("release", "serve a stored version to all users, or to a share as a canary"),
    "rollback": ("release", "serve an earlier version"),
    "report": ("report", "open the report of a learning run"),
    "forget": ("admin", "erase a user, an interaction or a document from the whole workspace"),
    "watch": ("learn", "keep learning from the inbox"),
    "serve": ("serve", "run the OpenAI-compatible proxy and the HTTP routes"),
}

# The extra that brings each optional top-level module.
_EXTRAS = {"fastapi": "serve", "uvicorn": "serve", "starlette": "serve", "prometheus_client": "serve"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = _parser(arguments[0] if arguments else "").parse_args(arguments)
    show_progress_only(verbose=args.verbose)
    try:
        return int(args.run(args, Workspace.locate(args.workspace)) or 0)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if args.verbose:
            raise
        explained = explain(error, args.command)
        print(printable(str(explained)), file=sys.stderr)
        return explained.exit_code


def explain(error: Exception, command: str) -> AfterwordError:
    if isinstance(error, AfterwordError):
        return error
    if isinstance(error, ModuleNotFoundError):
        extra = "flows" if command == "ui" else _EXTRAS.get((error.name or "").partition(".")[0], "flows")
        return AfterwordError(
            f"`afterword {command}` needs {error.name}, which is not installed.",
            f'In a checkout of Afterword, run: pip install ".[{extra}]"',
        )
    if isinstance(error, OSError):
        return AfterwordError(
            f"{error.filename or command}: {error.strerror or error}.",
            "Check the path, its permissions and the free disk space, then try again.",
        )
    if _is_out_of_space(error):
        return AfterwordError(
            f"`afterword {command}` could not write: {error}",
            "Check the free disk space, then try again. Finished work is kept.",
        )
    return AfterwordError(
        f"`afterword {command}` failed unexpectedly: {type(error).__name__}: {error}",
        "Run it again with --verbose for the traceback, and include that in a bug report.",
    )


def _is_out_of_space(error: Exception) -> bool:
    """SQLite gives a code. DuckDB and FAISS give none, but quote the operating system."""
    quoted = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    return quoted or getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def _parser(called: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="afterword", description="Make an LLM application better from its own logs.")
    parser.add_argument("--version", action="version", version=f"afterword {version('afterword')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == called:
            module = importlib.import_module(f"afterword.cli.{module_name}")
            getattr(module, f"configure_{name}")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
        command.add_argument("--workspace", metavar="DIR", help="default: $AFTERWORD_WORKSPACE, else ./workspace")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--verbose", action="store_true", help="show library logs and tracebacks")
    return parser
