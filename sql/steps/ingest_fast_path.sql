-- The fast path: type a block of JSON lines as interactions or outcomes, in the shape of staging.py's rows.
-- A line with anything unusual is marked doubtful, and normalise.py reads it instead. The parameters name each field's key.
with parsed_lines as (
    select line, raw, json_transform(object, $structure) as cells, json_keys(object) as keys
    from (select line, raw, if(json_valid(raw), raw, null) as object from block)
),
fields as (
    select
        line, raw, cells is not null as parsed,
        len([key for key in keys if not list_contains($keys, key)]) > 0 as has_extras,
        nullif(cells[$id], '') as id,
        nullif(cells[$tenant], '') as tenant,
        nullif(cells[$interaction_id], '') as interaction_id,
        nullif(cells[$session_id], '') as session_id,
        nullif(cells[$user_id], '') as user_id,
        nullif(cells[$task], '') as task,
        nullif(cells[$model], '') as model,
        nullif(cells[$query], '') as query,
        nullif(cells[$response], '') as response,
        nullif(cells[$system], '') as system,
        nullif(cells[$correction], '') as correction,
        nullif(cells[$comment], '') as comment,
        nullif(cells[$follow_up], '') as follow_up,
        nullif(cells[$tool_output], '') as tool_output,
        nullif(cells[$contexts], '[]') as contexts,
        cells[$metadata] as metadata,
        cells[$messages] as given_messages,
        cells[$timestamp] as given_time,
        cells[$score] as given_score,
        cells[$trusted] as given_trust
    from parsed_lines
),
typed_fields as (
    select
        *,
        plain_time(given_time) as micros,
        abs(try_cast(given_score as double)) as score,
        case given_trust when 'true' then true when 'false' then false end as trusted
    from fields
),
judged_fields as (
    select
        *,
        coalesce(
            parsed and given_messages is null
            and (query is not null or interaction_id is not null and (
                score is not null or coalesce(correction, comment, follow_up, tool_output) is not null
            ))
            and (given_time is null or micros is not null)
            and (given_score is null or (score <= 1 and ascii(given_score) in (48, 49) and '_' not in given_score))
            and (given_trust is null or trusted is not null)
            and (metadata is null or (prefix(metadata, '{') and json_valid(metadata)))
            and (contexts is null or (prefix(contexts, '[') and json_valid(contexts)))
            and is_plain_name(id) and is_plain_name(tenant) and is_plain_name(interaction_id)
            and is_plain_name(session_id) and is_plain_name(user_id) and is_plain_name(task) and is_plain_name(model)
            and is_plain_text(query) and is_plain_text(system) and is_plain_text(correction)
            and is_plain_text(comment) and is_plain_text(follow_up) and is_plain_text(tool_output)
            -- A structured answer is plain too, if it was logged as a string.
            and case
                when ascii(response) in (91, 123) then try(json_type(raw, '/' || $response)) = 'VARCHAR'
                    and not regexp_matches(response, '["''](role|choices|candidates|object|stopReason|generations|lc)["'']')
                else is_plain_text(response)
            end
            and not regexp_matches(concat(query, system), '</(sources|guidance|examples)>')
            -- It may hold reasoning, or be a logger's placeholder.
            and if('<' in response or '[THINK' in response, not regexp_matches(response, '^\s*(<|\[THINK)|</think>'), true)
            and if(strlen(query) < 50, not (prefix(query, '<') or 'redacted' in lower(query)), true)
            and if(strlen(response) < 50, not (prefix(response, '[') or 'redacted' in lower(response)), true)
            and not contains(raw, '\u0000') and not contains(raw, 'NaN') and not contains(raw, 'Infinity'),
            false
        ) as plain
    from typed_fields
)
select
    line << 20 as seq, line, null::varchar as file, not plain as doubtful, false as repeat, null::varchar[] as aliases,
    id, tenant, interaction_id, session_id, user_id, task, model, micros, query, response, system,
    score, correction, comment, follow_up, tool_output, trusted,
    if(plain, contexts, null) as contexts,
    if(plain, metadata, null) as metadata,
    if(plain and has_extras, json_merge_patch(raw, $without_keys), null) as extras,
    null::varchar as messages, null::varchar as version, null::varchar as serving,
    null::varchar as turn, null::varchar as follows, null::varchar as groups, null::varchar as head, false as is_long,
    false as episode
from judged_fields
