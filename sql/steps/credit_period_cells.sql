-- Grain: that of the timed rows, each with its cell: one series (tenant and part) in one period.
-- Periods are numbered from $origin; $hours is their length, or NULL for months.
select
    * exclude (local_time) replace (if($by_tenant, tenant, '') as tenant),
    coalesce(floor(epoch(local_time - $origin) / 3600 / $hours), date_diff('month', $origin, local_time))::bigint as step
from (select *, timezone($timezone, timestamp) as local_time from ({timed}))
where not list_contains($excluded::date[], local_time::date)
