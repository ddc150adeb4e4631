-- Grain: one row per KPI, with the grain that most of its rows have. It adds up credit_kpi_counts.sql.
with kpi_grains as (
    select
        name, grain, sum(row_count) as row_count, bool_and(is_date) as is_date,
        least(now(), coalesce(max(timestamp), max(loaded_at))) as export_end
    from ({counted})
    group by name, grain
)
select name, grain, (sum(row_count) over (partition by name) - row_count)::bigint as other_rows, is_date, export_end
from kpi_grains
qualify row_number() over (partition by name order by row_count desc, grain = 'system', grain) = 1
order by name
