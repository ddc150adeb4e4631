-- Stage the rows of a table of typed rows, or of the query in ingest_fast_path.sql.
insert into staged_interactions by name
select
    seq, file, line, doubtful, repeat, aliases, 1 as occurrence, interaction_fingerprint(r) as fingerprint,
    coalesce(tenant, '') as tenant, id, make_timestamptz(micros) as timestamp, query, response, session_id, user_id,
    task, model, system, if(is_long, head, messages) as messages, contexts, metadata, version, serving, turn, follows,
    groups as given_groups, if(contains(metadata, '"response_id"'), metadata ->> 'response_id', null) as response_id,
    coalesce(getvariable('public'), false) as public,
    if(
        score is null and coalesce(correction, comment, follow_up, tool_output) is null,
        null,
        struct_pack(score, correction, comment, follow_up, tool_output, trusted, episode)
    ) as feedback
from (
    select * replace (
        merged_metadata(extras, metadata) as metadata, json(contexts) as contexts, json(messages) as messages
    )
    from {arriving}
) as r
