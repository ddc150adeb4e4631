"""Find the rows that belong together without reading the files, from an index of their hashed keys.

A row is found by any of its keys, and brings along the rows that share one of its links: an interaction its feedback,
its session and its messages. Keys match within a tenant, and those with no tenant match in all.
"""

from collections.abc import Sequence
from enum import IntEnum

from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.partitions.tables import CREDITED, LOGGED
from afterword.tasks.warehouse.statements import Connection, count


class Reach(IntEnum):
    """How far a search goes on from the rows that it has found."""

    NOWHERE = 0
    SESSION = 1
    USER = 2


_SESSION, _USER = "'session:' || session_id", "'user:' || user_id"
# The same words at about the same time may be one call, seen by the serving module and in a log.
CALL = "'call:' || nullif(query, '') || coalesce(response, '') || (epoch_ms(timestamp) + {shift}) // 240000"
_KEYS: dict[str, dict[str, Reach]] = {
    "interactions": {
        **dict.fromkeys(("id", _SESSION, "'conversation:' || conversation"), Reach.SESSION),
        _USER: Reach.USER,
        **dict.fromkeys(("response_id", "'turn:' || turn", "'turn:' || follows"), Reach.NOWHERE),
        "if(contains(id, '~'), regexp_replace(id, '~[0-9a-f]{12}$', ''), null)": Reach.NOWHERE,
        f"if(format = 'inbox' or turn is not null, {CALL.format(shift=0)}, null)": Reach.NOWHERE,
    },
    "outcomes": {"interaction_id": Reach.SESSION, "given_id": Reach.SESSION, "'outcome:' || id": Reach.NOWHERE},
    "kpis": {_SESSION: Reach.SESSION, _USER: Reach.USER, "'kpi:' || id": Reach.NOWHERE},
    "conversations": {
        "'conversation:' || id": Reach.SESSION,
        """if("full", null, 'thread:' || thread)""": Reach.NOWHERE,
    },
    "aliases": {"alias": Reach.SESSION, "interaction_id": Reach.SESSION},
    **{kind: {"interaction_id": Reach.NOWHERE} for kind in CREDITED},
    "kpi_rows": {f"coalesce({_SESSION}, {_USER})": Reach.NOWHERE},
}
_FOUND = "create or replace temp table found (kind varchar, rowid bigint, partition varchar)"
_HITS = """
    create or replace temp table hits as
    select distinct kind, rowid, partition
    from ({index}) as k
    semi join ({keys}) as w on w.key = k.key and (w.tenant = k.tenant or {loose});

    delete from hits
    where (kind, rowid) in (select (kind, rowid) from found)
        or (partition is not null and (kind, rowid) in (select (kind, rowid) from store.recalled));

    insert into found from hits
"""
_LINKS = """
    create or replace temp table fresh as
    select tenant, key from ({index}) semi join hits using (kind, rowid) where reach between 1 and {reach}
    except from wanted;

    insert into wanted from fresh
"""


def keys_of(kind: str, rows: str = "{rows}") -> str:
    """A query for the `rowid`, `tenant`, `key` and `reach` of each key of these rows."""
    tenant, keys = "''" if kind == "conversations" else "tenant", _KEYS[kind]
    return f"""
        select rowid, tenant, md5_number_lower(name) as key, reach
        from (
            select rowid, {tenant} as tenant, unnest([{", ".join(keys)}]) as name,
                unnest({[int(reach) for reach in keys.values()]}::utinyint[]) as reach
            from {rows}
        )
        where name is not null
    """


def links_of(kind: str, condition: str, reach: Reach = Reach.SESSION) -> str:
    """A query for the keys that lead to the rows which meet the condition."""
    keys = keys_of(kind, f"(from store.{kind} where {condition})")
    return f"select tenant, key from ({keys}) where reach between 1 and {int(reach)}"


def hashed(names: str) -> str:
    """A query for keys, from one for a tenant and an interaction's id, 'session:<id>' or 'user:<id>'."""
    return f"select tenant, md5_number_lower(name) as key from ({names}) as named(tenant, name) where name is not null"


def find(db: Connection, keys: str, reach: Reach, kinds: Sequence[str] = LOGGED) -> None:
    """Leave the rows that the query `keys` leads to in the temporary table `found`, and all their links in `wanted`.

    A search that goes nowhere finds only rows of the very same tenant.
    """
    db.execute(f"create or replace temp table fresh as select distinct tenant, key from ({keys})")
    db.execute(f"create or replace temp table wanted as from fresh; {_FOUND}")
    linked, others = ([kind for kind in kinds if (kind in LOGGED) == logged] for logged in (True, False))
    loose = "w.tenant = '' or k.tenant = ''" if reach else "false"
    if linked:
        index = _index(db, linked)
        while count(db, _HITS.format(index=index, keys="from fresh", loose=loose)) and reach:
            if not count(db, _LINKS.format(index=index, reach=int(reach))):
                break
    if others:
        db.execute(_HITS.format(index=_index(db, others), keys="from wanted", loose=loose))


def _index(db: Connection, kinds: Sequence[str]) -> str:
    return " union all ".join(f"select '{kind}' as kind, * from ({by_file(db, kind, keys_of(kind))})" for kind in kinds)
