-- Stage the rows of a table of typed rows, or of the query in ingest_fast_path.sql.
insert into staged_outcomes by name
select
    seq, file, line, doubtful, repeat, 1 as occurrence, outcome_fingerprint(r) as fingerprint,
    coalesce(tenant, '') as tenant, id, make_timestamptz(micros) as timestamp, interaction_id,
    score, correction, comment, follow_up, tool_output, coalesce(trusted, true) as trusted, metadata,
    user_id, coalesce(r.trusted, false) as vouched, false as episode
from (select * replace (merged_metadata(extras, metadata) as metadata) from {arriving}) as r
