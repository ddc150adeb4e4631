"""The batch work, as plain typed functions that need no Prefect server."""
