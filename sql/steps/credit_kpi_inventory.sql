-- Grain: one row per KPI, with the grain that most of its rows have.
with kpi_grains as (
    select
        name,
        case when session_id is not null then 'session' when user_id is not null then 'user' else 'system' end as grain,
        count(*) as row_count
    from store.kpis
    group by name, grain
)
select name, grain, sum(row_count) over (partition by name) - row_count as other_rows
from kpi_grains
qualify row_number() over (partition by name order by row_count desc, grain = 'system', grain) = 1
order by name
