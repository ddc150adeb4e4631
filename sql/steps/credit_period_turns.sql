-- Grain: one row per turn that a system-wide KPI can see, with the time at which it counts.
-- A session that runs over midnight counts on the day that it ends.
select
    t.turn, t.tenant, json_extract_string(i.metadata, $by::varchar) as part, 1 as size, t.expired,
    if($hours is distinct from 1 and t.session_end < t.timestamp + interval 6 hour, t.session_end, t.timestamp) as timestamp
from turns as t
inner join slice_interactions as i on i.tenant = t.tenant and i.id = t.id
where t.timestamp is not null
