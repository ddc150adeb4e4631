-- Grain: one row per KPI and stretch of time, at most 40 for each, with the means of the KPI's rows in it.
with used_rows as (
    select kpi, timestamp, observed, baseline, credited,
        count(*) over by_kpi as row_count, count(distinct timestamp::date) over by_kpi as day_count,
        (rank() over (by_kpi order by timestamp) - 1) / row_count as place
    from main.kpi_breakdown
    where status = 'used' and timestamp is not null and baseline is not null
    window by_kpi as (partition by kpi)
)
select
    kpi, avg(epoch(timestamp)) as time, avg(observed) as observed, avg(baseline) as baseline,
    avg(baseline + credited) as explained
from used_rows
group by kpi, floor(place * least(40, greatest(day_count, row_count // 8, 2)))
order by kpi, time
