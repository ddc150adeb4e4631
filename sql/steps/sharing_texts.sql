-- Grain: one row per interaction, oldest first; at most $limit: those in `learned_from`, then the newest.
-- A stranger chose its text if it came from an app or has an untrusted reward, unless its reward is trusted.
with trusted_corrections as (
    select tenant, interaction_id, string_agg(correction, E'\n') as correction
    from slice_outcomes
    where trusted and correction is not null
    group by tenant, interaction_id
),
kept_interactions as (
    select
        i.tenant, i.task, i.user_id, i.session_id, i.query,
        nullif(concat_ws(E'\n', i.response, array_to_string(i.metadata ->> '$.tool_calls[*].function.arguments', E'\n')), '') as response,
        c.correction, i.system, i.public,
        not coalesce(r.trusted, i.format is distinct from 'inbox') as from_stranger,
        epoch(coalesce(i.timestamp, i.loaded_at)) as time,
        i.rowid as position
    from slice_interactions as i
    left join slice_rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
    left join trusted_corrections as c on c.tenant = i.tenant and c.interaction_id = i.id
    where not i.expired
    order by (i.tenant, i.id) in (select (tenant, id) from learned_from) desc, time desc, position desc
    limit $limit
)
select tenant, task, user_id, session_id, query, response, correction, system, public, from_stranger, time
from kept_interactions
order by time, position
