-- Keep the names in `gone` as hashes, for ingest_drop_forgotten.sql. Each is also kept without its tenant: as a `name`
-- for rejects, whose kind cannot be told, and an interaction's as `stray`, for feedback that left its tenant out.
insert into store.tombstones (kind, hash)
select kind, sha256(concat(tenant || chr(31), id)) from gone
union
select 'name', sha256(id) from gone
union
select 'stray', sha256(id) from gone where kind = 'interaction'
union
select 'response', sha256(response_id) from gone_interactions where response_id is not null
union
-- A file's id depends on the folder that it is loaded from.
select 'text', sha256(concat(tenant, chr(31), user_id, chr(31), text)) from gone_documents where format = 'documents'
union
select 'follow-up', sha256(t.id || chr(31) || t.query)
from other_turns as t join store.interactions as i on i.rowid = t.interaction_row
where i.session_id is not null or (t.tenant, t.id) in (select tenant, interaction_id from quoting_outcomes)
except
select kind, hash from store.tombstones
