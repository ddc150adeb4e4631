-- Keep the names in `gone` as hashes, for ingest_drop_forgotten.sql. Each is also kept as a bare `name`, for the
-- records whose kind or tenant cannot be told: rejects, and feedback that left its tenant out.
insert into store.tombstones (kind, hash)
select kind, sha256(concat(tenant || chr(31), id)) from gone
union
select 'name', sha256(id) from gone
except
select kind, hash from store.tombstones
