-- Grain: one row per session that has a value or is waiting for one, with its turns oldest first.
-- Sessions of one user are adjacent. A missing row counts as $when_absent only once the export reaches past the window.
with export as (
    select least(now(), coalesce(max(timestamp), max(loaded_at))) as ends_at from kpi_values
),
sessions as (
    select
        tenant, session_id, session,
        min(user_id) as user_id,
        list(turn order by turn) as turns,
        max(timestamp) as ended_at,
        timezone($timezone, max(timestamp)) as local_time,
        max(timestamp) + $window::interval as closes_at,
        bool_or(list_contains($excluded::date[], timezone($timezone, timestamp)::date)) as is_excluded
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
            when s.closes_at > now() then 'pending'
            when v.value is not null then 'used'
            when $when_absent is null then 'unknown'
            when coalesce(s.closes_at, s.ended_at) > (select ends_at from export) then 'pending'
            else 'used'
        end as status,
        v.value is null as is_absent,
        sum(len(s.turns)) over (partition by tenant, s.local_time::date) as volume
    from sessions as s
    full join kpi_values as v using (tenant, session_id)
)
select
    tenant, timestamp, session_id, user_id, null::varchar as part, status,
    if(is_absent and status <> 'used', null, value) as value,
    coalesce(len(turns), 0) as size, turns,
    list_transform(turns, lambda turn: (turns[-1] - turn) / 2) as ages,
    volume::bigint as volume, local_time, tenant as series,
    dense_rank() over (order by tenant, coalesce('u' || user_id, 's' || session_id)) as "group"
from valued_sessions
where status <> 'unknown' and not (is_absent and status = 'excluded')
order by min(ended_at) over (partition by tenant, coalesce('u' || user_id, 's' || session_id)), "group", ended_at, session_id
