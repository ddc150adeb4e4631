-- Grain: one row per turn that a system-wide KPI can see. A cell is one series (tenant and part) in one period.
-- Periods are numbered from $origin; $hours is their length, or NULL for months.
-- A session that runs over midnight counts on the day that it ends.
create or replace temp table turn_cells as
with timed_turns as (
    select
        t.turn,
        if((select bool_or(tenant <> '') from kpi_values), t.tenant, '') as tenant,
        if((select bool_or(part is not null) from kpi_values), json_extract_string(i.metadata, $by::varchar), null) as part,
        timezone(
            $timezone,
            if($hours is distinct from 1 and t.session_end < t.timestamp + interval 6 hour, t.session_end, t.timestamp)
        ) as local_time
    from turns as t
    inner join store.interactions as i on i.tenant = t.tenant and i.id = t.id
    where t.timestamp is not null
),
stepped_turns as (
    select
        turn, tenant, part,
        coalesce(floor(epoch(local_time - $origin) / 3600 / $hours), date_diff('month', $origin, local_time))::bigint as step
    from timed_turns
    where not list_contains($excluded::date[], local_time::date)
)
select turn, tenant, part, step, dense_rank() over (order by tenant, part, step) - 1 as cell
from stepped_turns
