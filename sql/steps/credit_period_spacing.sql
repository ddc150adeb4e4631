-- Grain: one row, on how a system-wide KPI is stamped: the usual hours between rows, and where its periods begin.
with stamps as (
    select distinct local_time from kpi_values where local_time is not null
),
gaps as (
    select local_time, epoch(local_time - lag(local_time) over (order by local_time)) / 3600 as hours from stamps
)
select
    quantile_disc(hours, 0.5) as hours,
    coalesce(date_trunc('day', min(local_time)), timestamp '2000-01-01')::timestamp as origin,
    if(count(distinct local_time::time) = 1, min(local_time::time), null) as clock,
    (select count(*) > count(distinct (tenant, part, timestamp)) from kpi_values where timestamp is not null) as is_split,
    (select bool_or(tenant <> '') from kpi_values) as by_tenant,
    (select bool_or(part is not null) from kpi_values) as by_part
from gaps
