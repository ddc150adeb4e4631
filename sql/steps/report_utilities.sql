-- Grain: one row per measured pair of an example and a query; a fixed sample of $shown, all in one scorer's unit.
with latest as (
    select scorer, setup from main.utilities order by scorer in ('online', 'retrial'), measured_at desc limit 1
),
sampled as (
    select u.*
    from main.utilities as u
    semi join latest using (scorer, setup)
    where u.utility is not null and u.context_id in (select id from store.contexts where kind = 'example')
    order by hash(u.context_id, u.interaction_id)
    limit $shown
)
select sampled.scorer, sampled.utility, c.text as example, i.query,
    concat_ws(' ', nullif(c.response, ''), array_to_string(c.tool_calls ->> '$[*].function.name', ', ')) as response
from sampled
join store.contexts as c on c.id = sampled.context_id
join store.interactions as i on i.tenant = coalesce(sampled.tenant, '') and i.id = sampled.interaction_id
