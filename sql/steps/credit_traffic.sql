-- Grain: one row per tenant, part and quarter of an hour, at which every time zone's days begin.
-- As in credit_period_turns.sql, a turn counts when its session ends, if that is within the given hours.
select
    tenant, part, make_timestamptz(if(ended < began + {hours} * 3600000, ended, began) // 900000 * 900000000) as timestamp,
    expired, count(*) as size, count(session_id) as in_sessions
from (
    select
        tenant, {part} as part, expired, session_id, epoch_ms(timestamp) as began,
        if(session_id is null, began, max(began) over (partition by tenant, session_id)) as ended
    from {rows}
    where timestamp is not null
)
group by 1, 2, 3, 4
