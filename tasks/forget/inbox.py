"""Blank events in the inbox. Each line is overwritten in place, so an app may go on appending to its segment."""

import json
import os
from collections.abc import Set
from pathlib import Path

from afterword.tasks.forget.erasure import Erasure


def erase_events(inbox: Path, erasure: Erasure, quoting: Set[tuple[str, str]]) -> int:
    """`quoting` are the other turns that repeat an erased one. The warehouse has them, so their events go too."""
    interactions = {name for kind, _, name in erasure.names if kind == "interaction"}

    def is_erased(line: bytes) -> bool:
        try:
            event = json.loads(line)
            kind, tenant = event["event"], event.get("tenant") or ""
            name = str(event["interaction_id" if kind == "outcome" else "id"])
        except (ValueError, KeyError, TypeError):
            return erasure.mentions(line.decode(errors="replace"))
        if erasure.covers("user", tenant, event.get("user_id")):
            return True
        if kind == "document":
            return erasure.covers("document", tenant, name)
        if (tenant, name) in quoting and (kind == "interaction" or "follow_up" in event):
            return True
        return erasure.covers("interaction", tenant, name) or (
            kind == "outcome" and not tenant and name in interactions
        )

    count = 0
    for path in sorted(inbox.glob("*.jsonl")):
        with path.open("r+b") as file:
            spans, offset = [], 0
            for line in file:
                if line.strip() and is_erased(line):
                    spans.append((offset, len(line.removesuffix(b"\n"))))
                offset += len(line)
            for offset, length in spans:
                file.seek(offset)
                file.write(b" " * length)
            file.flush()
            os.fsync(file.fileno())
        count += len(spans)
    return count
