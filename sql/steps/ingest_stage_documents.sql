-- Stage the typed rows of a table.
insert into staged_documents by name
select
    seq, file, line, repeat, 1 as occurrence, document_fingerprint(r) as fingerprint,
    coalesce(tenant, '') as tenant, id, make_timestamptz(micros) as timestamp, text, title, source, groups, user_id,
    metadata
from (select * replace (merged_metadata(extras, metadata) as metadata) from {arriving}) as r
