"""Read a log as ingest does, up to the rows that it would store. Much faster than a warehouse."""

import json
from dataclasses import dataclass, field

from afterword.core.values import dig
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.files.log_file import open_log
from afterword.tasks.ingest.normalise import Normaliser
from afterword.tasks.ingest.rows import Note, Record, Reject, Row
from afterword.tasks.ingest.values import Values


@dataclass
class Reading:
    interactions: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    def values(self, *paths):
        """Of each interaction, the values at paths such as metadata.request.api."""
        steps = [[int(key) if key.isdecimal() else key for key in path.split(".")] for path in paths]
        return [tuple(dig(row, *keys) for keys in steps) for row in self.interactions]

    @property
    def answers(self):
        return self.values("query", "response")


def read(path):
    options, reading = ReadOptions(), Reading()
    log = open_log(path, path.name, options, path.parent, [])
    normaliser = Normaliser(options, Values(options, print), {}, print)
    records = list(log.records())
    assert all(isinstance(record, Record) for record in records)
    for item in log.format.read(records):
        for one in normaliser.rows(item) if isinstance(item, Row) else [item]:
            if isinstance(one, Note | Reject):
                (reading.notes if isinstance(one, Note) else reading.rejects).append(one)
            else:
                opened = {name: json.loads(one.fields.get(name) or "null") for name in ("metadata", "messages")}
                getattr(reading, one.kind).append(one.fields | opened)
    return reading
