"""What one request covers, and how to recognise it wherever it has been copied to."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from afterword.core.contexts import STATE, Context
from afterword.sql import sql_step
from afterword.tasks.warehouse.catalogue import ContextRecord, read_records
from afterword.tasks.warehouse.statements import Connection, set_variables
from afterword.tasks.warehouse.tombstones import FORGOTTEN

Subject = Literal["user", "interaction", "document"]

# A shorter id cannot be told from a count or a word in running text.
_SHORTEST_NAME, _SHORTEST_NUMBER = 4, 7
_REVIEWED = "select tenant, id, if(was_corrected, answers, null) from reviewed"


@dataclass(frozen=True)
class Request:
    kind: Subject
    ids: Sequence[str]
    tenant: str | None = None
    """None for every tenant."""


@dataclass(frozen=True)
class Erasure:
    names: Set[tuple[str, str | None, str]]
    """Kind, tenant and id of each user, session, interaction and document. The tenant None stands for all."""
    texts: Sequence[str]
    """What nobody else has said."""
    repeated: Set[tuple[str, str, str | None]]
    """Tenant, query and answer of the interactions that stay and share a query with an erased one."""
    catalogue: Sequence[ContextRecord]
    """Every context in the warehouse."""
    clusters: Set[str]
    reviewed: Mapping[tuple[str, str], Sequence[str | None] | None]
    """By tenant and id, the interactions that stay but lose feedback. If that was a correction, their other answers."""

    @classmethod
    def find(cls, db: Connection, request: Request) -> Self:
        """Leaves the temporary tables of `forget_find.sql` on the connection."""
        set_variables(db, kind=request.kind, ids=list(request.ids), tenant=request.tenant)
        db.execute(sql_step("forget_find"))
        return cls(
            set(db.execute("select kind, tenant, id from gone").fetchall()),
            [text for (text,) in db.execute("from gone_texts").fetchall()],
            set(db.execute("select tenant, query, answer from repeated").fetchall()),
            list(read_records(db, ("example", "instruction", "document")).values()),
            {name for (name,) in db.execute("select id from gone_clusters").fetchall()},
            {row[:2]: row[2] for row in db.execute(_REVIEWED).fetchall()},
        )

    def covers(self, kind: str, tenant: str | None, name: object) -> bool:
        return any((kind, where, str(name)) in self.names for where in (tenant or "", None)) and name is not None

    def mentions(self, text: str) -> bool:
        return bool(self._name_pattern.search(text)) or any(said in text for said in self.texts)

    def masked(self, note: str) -> str:
        return FORGOTTEN if note in self._instructions or self.mentions(note) else note

    def _is_spoken_of(self, prose: str) -> bool:
        """Like `mentions`, except that a short number is taken for an amount."""
        named = any(not name.isdecimal() or len(name) >= _SHORTEST_NUMBER for name in self._name_pattern.findall(prose))
        return named or any(said in prose for said in self.texts)

    def remainder(self, context: Context) -> Context | None:
        """The context without its erased sources; None if its text came from one of them."""
        scope, source_kind = context.scope, "document" if context.kind == "document" else "interaction"
        sources = tuple(name for name in context.sources if not self.covers(source_kind, scope.tenant, name))
        if self.covers("user", scope.tenant, scope.user_id) or self.covers("session", scope.tenant, scope.session_id):
            return None
        wording = f"{context.text}\n{context.action}"
        if context.kind == "document":
            stays = sources == context.sources
        elif context.kind == "example" and context.sources:
            # An example has the wording of its first source.
            also_given = (scope.tenant or "", context.text, context.response) in self.repeated
            stays = sources[:1] == context.sources[:1] or (bool(sources) and also_given)
            answers = self.reviewed.get((scope.tenant or "", context.sources[0]))
            stays &= not (STATE in context.details and self._is_spoken_of(context.text))
            stays &= not (context.id in self._authored and self._is_spoken_of(wording))
            stays &= (
                answers is None or (context.response in answers and not context.tool_calls)
            ) and context.response not in self._texts
        else:
            written_from = sources != context.sources and context.id not in self._authored
            stays = not (written_from or context.id in self._from_clusters or self._is_spoken_of(wording))
        return replace(context, sources=sources) if stays else None

    def trimmed(self, record: ContextRecord) -> ContextRecord | None:
        """Its `remainder`, with details that name no erased interaction."""
        context, details = self.remainder(record.context), dict(record.details)
        if context is None:
            return None
        for side in details.keys() & {"helps", "withheld"}:
            details[side] = [x for x in details[side] if not self.covers("interaction", context.scope.tenant, x)]
        return replace(record, context=context, details=details)

    @cached_property
    def contexts(self) -> list[ContextRecord]:
        """Those in the warehouse that go."""
        return [record for record in self.catalogue if self.remainder(record.context) is None]

    @cached_property
    def _texts(self) -> set[str]:
        return set(self.texts)

    @cached_property
    def _instructions(self) -> set[str]:
        return {record.context.text for record in self.contexts if record.context.kind == "instruction"}

    @cached_property
    def _authored(self) -> set[str]:
        return {record.context.id for record in self.catalogue if record.authored}

    @cached_property
    def _from_clusters(self) -> set[str]:
        return {record.context.id for record in self.catalogue if record.details.get("cluster") in self.clusters}

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        names = "|".join(re.escape(name) for _, _, name in self.names if len(name) >= _SHORTEST_NAME)
        return re.compile(rf"(?<![\w-])(?:{names or '(?!)'})(?![\w-])")
