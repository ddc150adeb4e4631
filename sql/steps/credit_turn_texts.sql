-- Grain: one row per turn, in order, with what its features are made from.
-- Samples go by `key` and `run`, which eight turns in a row share, so a sample barely changes as the log grows.
with outcomes_by_interaction as (
    select
        tenant,
        interaction_id,
        arg_min(left(follow_up, 2000), rowid) filter (trim(follow_up) <> '') as follow_up,
        arg_max(
            if(length(tool_output) > 4000, left(tool_output, 2000) || chr(10) || right(tool_output, 2000), tool_output),
            rowid
        ) as tool_output,
        arg_max(score, (trusted, coalesce(timestamp, loaded_at), rowid)) as score,
        arg_max(correction, (trusted, coalesce(timestamp, loaded_at), rowid)) filter (trim(correction) <> '') as correction
    from slice_outcomes
    group by tenant, interaction_id
)
select
    t.turn,
    t.session,
    store.key_of(t.tenant, t.id) as key,
    first(key) over (partition by t.session, (t.turn - t.opening) // 8 order by t.turn) as run,
    left(i.query, 4000) as query,
    left(coalesce(nullif(i.response, ''), i.metadata ->> 'tool_calls', ''), 4000) as response,
    coalesce(length(i.response), 0) as response_length,
    o.follow_up,
    o.tool_output,
    coalesce((trim(o.correction) = trim(i.response))::double - 0.5, o.score - 0.5, 0) as feedback
from (select *, min(turn) over (partition by session) as opening from turns) as t
inner join slice_interactions as i on i.tenant = t.tenant and i.id = t.id
left join outcomes_by_interaction as o on o.tenant = t.tenant and o.interaction_id = t.id
order by t.turn
