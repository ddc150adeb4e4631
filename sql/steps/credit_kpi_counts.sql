-- Grain: one row per KPI and grain. A stamp of exactly midnight UTC on every row is a calendar date.
select
    name,
    case when session_id is not null then 'session' when user_id is not null then 'user' else 'system' end as grain,
    count(*) as row_count,
    bool_and(epoch_us(timestamp) % 86400000000 = 0) as is_date,
    max(timestamp) as timestamp,
    max(loaded_at) as loaded_at
from {rows}
group by name, grain
