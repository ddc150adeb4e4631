"""Where things live in a workspace folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from afterword.core.errors import InputError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Use `path`, else `AFTERWORD_WORKSPACE`, else `./workspace`."""
        root = Path(path or os.environ.get("AFTERWORD_WORKSPACE") or "workspace").expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise InputError(f"The workspace {root} is a file.", "Name a folder with --workspace.")
        return cls(root)

    @property
    def settings_file(self) -> Path:
        return self.root / "afterword.toml"

    @property
    def snapshot(self) -> Path:
        """The analysts' copy of the warehouse."""
        return self.root / "warehouse.duckdb"

    @property
    def partitions(self) -> Path:
        """The Parquet files of a large warehouse, which the snapshot reads too."""
        return self.root / "partitions"

    @property
    def state(self) -> Path:
        """Private files that cannot be rebuilt, such as the writer's copy of the warehouse."""
        return self.root / "state"

    @property
    def cache(self) -> Path:
        """Private files whose loss costs only time and model calls."""
        return self.root / "cache"

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def overlay(self) -> Path:
        return self.root / "overlay"

    @property
    def decisions(self) -> Path:
        """The reviews that wait to be stored in the warehouse."""
        return self.state / "decisions"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def reports(self) -> Path:
        return self.root / "reports"
