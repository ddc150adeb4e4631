-- Stage the typed rows of a table.
insert into staged_kpis by name
select
    seq, file, line, repeat, 1 as occurrence, kpi_fingerprint(r) as fingerprint,
    coalesce(tenant, '') as tenant, id, make_timestamptz(micros) as timestamp, name, value, session_id, user_id, metadata
from (select * replace (merged_metadata(extras, metadata) as metadata) from {arriving}) as r
