-- Grain: one row per series and period of a system-wide KPI, in time order, with those of the frame `cells`
-- up to $lags periods back. The interactions up to the period $expired have lost their text.
with periods as (
    select
        tenant, part,
        coalesce(floor(epoch(local_time - $origin) / 3600 / $hours), date_diff('month', $origin, local_time))::bigint as step,
        min(timestamp) as timestamp,
        if($is_total, sum(value), avg(value)) as value,
        coalesce($origin + to_hours(step * $hours), date_trunc('month', $origin) + to_months(step::integer)) as starts_at
    from kpi_values
    group by tenant, part, step
),
linked_periods as (
    select
        p.tenant, p.part, p.step, p.timestamp, p.value, p.starts_at,
        p.starts_at + coalesce(to_hours($hours), interval 1 month) as ends_at,
        list(c.cell order by c.cell) filter (c.cell is not null) as cells,
        list(p.step - c.step order by c.cell) filter (c.cell is not null) as lags,
        coalesce(sum(c.size), 0)::bigint as size,
        coalesce(sum(c.size) filter (c.step = p.step), 0)::bigint as volume
    from periods as p
    left join cells as c
        on c.tenant = p.tenant and c.part is not distinct from p.part and c.step between p.step - $lags and p.step
    group by p.tenant, p.part, p.step, p.timestamp, p.value, p.starts_at
)
select
    tenant, timestamp, null::varchar as session_id, null::varchar as user_id, part,
    case
        when len(list_filter($excluded::date[], lambda day: day < ends_at and day + 1 > starts_at)) > 0 then 'excluded'
        when timezone($timezone, ends_at) > now() then 'pending'
        when step <= $expired::bigint then 'old'
        when size = 0 then 'unmatched'
        else 'used'
    end as status,
    value, size, cells, lags, volume, step, starts_at as local_time,
    store.key_of(tenant, concat(part, chr(31), starts_at)) as kpi_row,
    dense_rank() over (order by tenant, part) as series
from linked_periods
order by step, series
