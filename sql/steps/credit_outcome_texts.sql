-- Grain: one row per tool result, follow-up or comment that could decide a reward.
-- With $next_query, a session's next query stands in where an interaction has neither.
with settled_interactions as (
    select distinct tenant, interaction_id
    from slice_outcomes
    where trusted and ((score is not null and not episode and tool_output is null) or trim(correction) <> '')
),
logged_texts as (
    select
        tenant, interaction_id, coalesce(timestamp, loaded_at) as given_at, rowid as position,
        -- A follow-up is the customer's own words, whichever way it came.
        unnest([trusted, trusted and vouched, trusted]) as trusted,
        unnest(['tool', 'follow_up', 'follow_up']) as source,
        -- A score speaks for the tool's output that it came with.
        unnest([if(score is null or episode, tool_output, null), nullif(trim(follow_up), ''), nullif(trim(comment), '')]) as text
    from slice_outcomes
    where coalesce(tool_output, follow_up, comment) is not null
),
next_queries as (
    select
        tenant, id as interaction_id, coalesce(timestamp, loaded_at) as given_at,
        nullif(trim(lead(query) over (partition by tenant, session_id, task order by timestamp, rowid)), '') as text
    from slice_interactions
    where $next_query and session_id is not null
),
texts as (
    select tenant, interaction_id, trusted, given_at, position, source, text
    from logged_texts
    union all
    select tenant, interaction_id, false, given_at, 0, 'follow_up', text
    from next_queries
    anti join logged_texts using (tenant, interaction_id)
)
select t.tenant, t.interaction_id, t.trusted, t.given_at, t.position, t.source, t.text, i.query, i.response
from texts as t
inner join slice_interactions as i on i.tenant = t.tenant and i.id = t.interaction_id
anti join settled_interactions as s on s.tenant = t.tenant and s.interaction_id = t.interaction_id
where t.text is not null and not i.expired
