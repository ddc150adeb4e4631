-- Which conversations went wrong, and did they recover? One row per session with a failure, worst first.
with turns as (
    select
        i.tenant, i.session_id, i.user_id, i.query, r.reward,
        row_number() over (partition by i.tenant, i.session_id order by i.timestamp, i.loaded_at, i.line, i.id) as turn
    from interactions as i
    left join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
    where i.session_id is not null
)
select
    session_id,
    tenant,
    min(user_id) as user_id,
    count(*) as turns,
    count(*) filter (reward < 0.5) as failures,
    min(turn) filter (reward < 0.5) as first_failure,
    arg_max(reward, turn) > 0.5 as recovered,
    arg_min(query, turn) as opening_query
from turns
group by tenant, session_id
having failures > 0
order by recovered, failures desc, session_id
