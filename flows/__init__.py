"""Prefect flows: the order of the steps. The work itself is in afterword.tasks."""
