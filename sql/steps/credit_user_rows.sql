-- Grain: one row per value of a user, and per user who is waiting for one, with its turns oldest first.
-- A row covers the $window before it; without one, the time since the user's previous row.
-- With $adds_up, the amounts that follow the same turn are one row.
with user_turns as (
    select turn, tenant, user_id, timestamp, expired
    from turns
    where user_id is not null
        and not coalesce(list_contains($excluded::date[], timezone($timezone, timestamp)::date), false)
),
closed_values as (
    select
        tenant, user_id, timestamp, value, local_time,
        -- A date stands for its whole day, or for the declared period that begins on it.
        timezone($timezone, local_time) as starts_at,
        timezone($timezone, local_time + if(is_date, $period::interval - interval 1 microsecond, interval 0 day)) as ends_at
    from kpi_values
),
spans as (
    select
        *,
        coalesce(starts_at - $window::interval, lag(ends_at) over user_rows + interval 1 microsecond) as opens_at,
        row_number() over user_rows = 1 as is_first
    from closed_values
    window user_rows as (partition by tenant, user_id order by timestamp)
),
covered_turns as (
    select
        s.tenant, s.user_id, s.timestamp, s.value,
        list(t.turn order by t.timestamp, t.turn) filter (t.turn is not null) as turns,
        list(epoch(t.timestamp) order by t.timestamp, t.turn) filter (t.turn is not null) as seconds,
        min(t.timestamp) as first_at,
        max(t.timestamp) as last_at,
        list_contains($excluded::date[], s.local_time::date) as is_excluded,
        false as is_absent,
        bool_or(t.expired) as expired
    from spans as s
    left join user_turns as t
        on t.tenant = s.tenant and t.user_id = s.user_id
        and if(t.timestamp is null, s.is_first, t.timestamp between coalesce(s.opens_at, '-infinity') and coalesce(s.ends_at, 'infinity'))
    group by s.tenant, s.user_id, s.timestamp, s.value, s.local_time
    union all
    select
        tenant, user_id, max(timestamp), $when_absent::double,
        list(turn order by timestamp, turn), list(epoch(timestamp) order by timestamp, turn),
        min(timestamp), max(timestamp), false, true, false
    from user_turns
    anti join kpi_values using (tenant, user_id)
    where not expired
    group by tenant, user_id
),
followed_turns as (
    select
        *,
        case
            when not $adds_up or is_excluded then null
            when $window::interval is not null then turns[-1]
            else last_value(turns[-1] ignore nulls) over (partition by tenant, user_id, is_excluded order by timestamp)
        end as last_turn
    from covered_turns
),
added_rows as (
    select * replace (sum(value order by timestamp) over same_turn as value)
    from followed_turns
    window same_turn as (partition by tenant, user_id, last_turn, if(last_turn is null, timestamp, null))
    qualify row_number() over (same_turn order by timestamp) = 1
),
judged_rows as (
    select
        *,
        case
            when is_excluded then 'excluded'
            when turns is null then 'unmatched'
            when expired then 'old'
            when first_at + $window::interval > now() then 'pending'
            when not is_absent then 'used'
            when value is null then 'unknown'
            when coalesce(last_at + $window::interval, last_at) > $export_end::timestamptz then 'pending'
            else 'used'
        end as status
    from added_rows
)
select
    tenant, timestamp, null::varchar as session_id, user_id, null::varchar as part, status,
    if(is_absent and status <> 'used', null, value) as value,
    coalesce(len(turns), 0) as size, turns,
    list_transform(seconds, lambda second: coalesce((epoch(last_at) - second) / (7 * 86400), 0)) as ages,
    0 as volume, timezone($timezone, last_at) as local_time, tenant as series,
    if(is_absent, coalesce(last_at + $window::interval, last_at), first_at + $window::interval) as closes_at,
    store.key_of(tenant, concat(user_id, chr(31), epoch_us(timestamp))) as kpi_row,
    store.key_of(tenant, user_id) as group_key,
    dense_rank() over (order by tenant, user_id) as "group"
from judged_rows
where status <> 'unknown'
order by min(first_at) over (partition by tenant, user_id), "group", timestamp
