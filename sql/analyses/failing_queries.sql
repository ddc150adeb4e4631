-- What fails most? One row per query (ignoring case and spacing), task and tenant, most failures first.
with rewarded_interactions as (
    select i.tenant, i.task, i.query, i.id, i.user_id, i.timestamp, r.reward
    from interactions as i
    join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
)
select
    min(query) as query,
    task,
    tenant,
    count(*) filter (reward < 0.5) as failures,
    count(*) as rewarded,
    round(failures / rewarded, 3) as failure_rate,
    count(distinct user_id) filter (reward < 0.5) as users,
    arg_max(id, (timestamp is not null, timestamp, id)) filter (reward < 0.5) as latest_failure
from rewarded_interactions
group by tenant, task, regexp_replace(lower(trim(query)), '\s+', ' ', 'g')
having failures > 0
order by failures desc, failure_rate desc, query
