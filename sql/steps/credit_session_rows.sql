-- Grain: one row per session that has a value or is waiting for one, with its turns oldest first.
-- Sessions of one user are adjacent. A missing row counts as $when_absent only once the export reaches past the window.
-- The frame `volumes` has each day's turns.
with sessions as (
    select
        tenant, session_id, session,
        min(user_id) as user_id,
        list(turn order by turn) as turns,
        max(timestamp) as ended_at,
        timezone($timezone, max(timestamp)) as local_time,
        max(timestamp) + $window::interval as closes_at,
        bool_or(list_contains($excluded::date[], timezone($timezone, timestamp)::date)) as is_excluded,
        bool_or(expired) as expired
    from turns
    where session_id is not null
    group by tenant, session_id, session
),
valued_sessions as (
    select
        tenant, session_id, s.turns, s.local_time, s.ended_at,
        coalesce(s.user_id, v.user_id) as user_id,
        coalesce(v.timestamp, s.ended_at) as timestamp,
        coalesce(v.value, $when_absent::double) as value,
        case
            when s.session is null then 'unmatched'
            when s.is_excluded then 'excluded'
            when s.expired and (v.value is not null or $when_absent is not null) then 'old'
            when s.closes_at > now() then 'pending'
            when v.value is not null then 'used'
            when $when_absent is null then 'unknown'
            when coalesce(s.closes_at, s.ended_at) > $export_end::timestamptz then 'pending'
            else 'used'
        end as status,
        v.value is null as is_absent,
        coalesce(s.closes_at, s.ended_at) as closes_at,
        (select max(size) from volumes as d where d.tenant = s.tenant and d.day = s.local_time::date) as volume
    from sessions as s
    full join kpi_values as v using (tenant, session_id)
)
select
    tenant, timestamp, session_id, user_id, null::varchar as part, status,
    if(is_absent and status <> 'used', null, value) as value,
    coalesce(len(turns), 0) as size, turns,
    list_transform(turns, lambda turn: (turns[-1] - turn) / 2) as ages,
    coalesce(volume, 0)::bigint as volume, local_time, tenant as series, closes_at,
    store.key_of(tenant, session_id) as kpi_row, store.key_of(tenant, coalesce(user_id, session_id)) as group_key,
    dense_rank() over (order by tenant, coalesce('u' || user_id, 's' || session_id)) as "group"
from valued_sessions
where status <> 'unknown' and not (is_absent and status = 'excluded')
order by min(ended_at) over (partition by tenant, coalesce('u' || user_id, 's' || session_id)), "group", ended_at, session_id
