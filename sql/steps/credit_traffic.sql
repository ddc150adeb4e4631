-- Grain: one row per tenant, part and quarter of an hour, at which every time zone's days begin.
select
    tenant, {part} as part, make_timestamptz(epoch_ms(timestamp) // 900000 * 900000000) as timestamp, expired,
    count(*) as size, count(session_id) as in_sessions
from {rows}
where timestamp is not null
group by 1, 2, 3, 4
