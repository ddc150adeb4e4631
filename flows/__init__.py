"""Prefect flows. Each gives the order of its steps; the work itself is in `afterword.tasks`."""

import logging
import os

# Prefect reads these once, when it is imported. A value in the environment wins.
for _name, _value in {
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
}.items():
    os.environ.setdefault(_name, _value)

# Prefect gives the loggers in PREFECT_LOGGING_EXTRA_LOGGERS its handlers, but no level.
if not logging.getLogger("afterword").level:
    logging.getLogger("afterword").setLevel(logging.INFO)
