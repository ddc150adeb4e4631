-- Grain: one row per current value of the KPI $name: a restated row gives way to the later one.
-- A stamp of exactly midnight UTC on every row is a calendar date, which means that date in $timezone.
create or replace temp table kpi_values as
with rows_of_grain as (
    select
        tenant, value, timestamp, session_id, user_id, metadata, loaded_at, rowid as position,
        if($grain = 'system', json_extract_string(metadata, $by::varchar), null) as part,
        bool_and(timestamp = date_trunc('day', timestamp)) over () as is_date
    from store.kpis
    where name = $name and isfinite(value)
        and $grain = case when session_id is not null then 'session' when user_id is not null then 'user' else 'system' end
)
select
    tenant, value, timestamp, session_id, user_id, part, metadata, is_date, loaded_at,
    timezone(if(is_date, 'UTC', $timezone), timestamp) as local_time,
    count(*) over (versions rows between unbounded preceding and unbounded following) - 1 as restated
from rows_of_grain
window versions as (
    partition by
        tenant,
        coalesce(session_id, user_id),
        if($grain = 'session', null, timestamp),
        if($grain = 'system', coalesce(part, metadata::varchar), null)
    order by timestamp desc nulls last, loaded_at desc, position desc
)
qualify row_number() over versions = 1
