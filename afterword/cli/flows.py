"""Get ready to run a Prefect flow from the command line."""

import os

from afterword.core.progress import log
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace


def before_flow(workspace: Workspace, *, verbose: bool) -> None:
    """Report wrong settings before Prefect takes its time to start, and keep its logs off the terminal."""
    read_settings(workspace)
    if not verbose:
        for name in ("HANDLERS_CONSOLE_LEVEL", "HANDLERS_DEBUG_LEVEL"):
            os.environ.setdefault(f"PREFECT_LOGGING_{name}", "CRITICAL")
        os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    import afterword.flows  # noqa: F401, I001 (it must set Prefect's defaults first)
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        log.info("Starting a temporary Prefect server")
