-- Grain: one row per UTC day with a rated interaction; the last 90 such days.
from (
    select coalesce(i.timestamp, i.loaded_at)::date as day, avg(r.reward) as reward, count(*) as rated
    from store.interactions as i
    join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
    group by day order by day desc limit 90
)
order by day
