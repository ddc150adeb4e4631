-- Which tools are called badly? One row per tool that a response called, most failures first.
with tool_calls as (
    select distinct tenant, id, unnest(metadata ->> '$.tool_calls[*].function.name') as tool
    from interactions
)
select
    t.tool,
    count(*) as interactions,
    count(r.reward) as rewarded,
    count(*) filter (r.reward < 0.5) as failures,
    round(failures / nullif(rewarded, 0), 3) as failure_rate,
    mode(r.reason) filter (r.reward < 0.5) as usual_reason
from tool_calls as t
left join rewards as r on r.interaction_id = t.id and r.tenant is not distinct from t.tenant
group by t.tool
order by failures desc, interactions desc, t.tool
