"""Where pieces of model work run. The caller keeps the caches, budget and warehouse, so a worker has no state."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Job = Callable[[], Iterable[Item]]


class Workers:
    """Runs each job in turn, in this process. A flow supplies workers that make each a Prefect task."""

    remote = False
    """Whether jobs leave this process. They must then pickle, and their results arrive only when they end."""

    def slots(self) -> int:
        """How many jobs can run at once."""
        return 1

    def map(
        self, name: str, jobs: Iterable[Job[Item]], take: Callable[[Item], object], *, at_once: int | None = None
    ) -> None:
        """Pass all that the jobs yield to `take`, one item at a time, in this process and in any order.

        After a failure no job starts, and what the others had finished is taken before it is raised.
        """
        for job in jobs:
            for item in job():
                take(item)


IN_PROCESS = Workers()
