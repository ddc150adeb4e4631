"""The SQL files, and access to them wherever the package is installed."""

from functools import cache
from importlib.resources import files


@cache
def sql_files(folder: str) -> dict[str, str]:
    """Map each file's name, without `.sql`, to its text, in name order."""
    entries = sorted(files(f"afterword.sql.{folder}").iterdir(), key=lambda entry: entry.name)
    return {e.name.removesuffix(".sql"): e.read_text(encoding="utf-8") for e in entries if e.name.endswith(".sql")}


def sql_step(name: str) -> str:
    """Return the statement in `sql/steps/<name>.sql`."""
    return sql_files("steps")[name]
