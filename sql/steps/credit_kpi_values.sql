-- Grain: one row per current value of the KPI $name. A rate takes its latest row; a total adds up its amounts.
-- An amount with an id of its own always counts, since ingest has replaced its earlier versions. Those without one are
-- restated by the last file that gave the same subject and time: they count only if that file holds them too.
-- With $is_date, a stamp means that date in $timezone.
create or replace temp table kpi_values as
with rows_of_grain as (
    select
        tenant, value, timestamp, session_id, user_id, metadata, loaded_at, file, fingerprint, rowid as position,
        id is not null and not coalesce(prefix(id, lower(hex(fingerprint))), false) as has_id,
        if($grain = 'system', json_extract_string(metadata, $by::varchar), null) as part,
        $is_date::boolean as is_date
    from {kpis}
    where name = $name and isfinite(value)
        and $grain = case when session_id is not null then 'session' when user_id is not null then 'user' else 'system' end
),
versioned_rows as (
    select
        *,
        first(position) over versions as last_position,
        first(file) over versions as last_file,
        loaded_at = first(loaded_at) over versions or metadata is not distinct from first(metadata) over versions as is_alike,
        row_number() over (partition by fingerprint order by position) as occurrence
    from rows_of_grain
    window versions as (
        partition by
            tenant,
            coalesce(session_id, user_id),
            if($grain = 'session' and not $is_total, null, timestamp),
            if($grain = 'system', coalesce(part, metadata::varchar), null)
        order by timestamp desc nulls last, loaded_at desc, position desc
    )
),
-- A row that several files hold is stored once, under the first of them.
held_rows as (
    select rtrim(file, chr(31)) as last_file, fingerprint, count(*) as times
    from store.sightings
    where $is_total and fingerprint in (select fingerprint from rows_of_grain)
    group by last_file, fingerprint
),
judged_rows as (
    select
        *,
        position = last_position or $is_total and (
            has_id or (file is not distinct from last_file and is_alike) or occurrence <= coalesce(times, 0)
        ) as is_current
    from versioned_rows
    left join held_rows using (last_file, fingerprint)
)
select
    tenant, sum(value order by position) filter (is_current) as value, max(timestamp) as timestamp,
    max(session_id) as session_id, arg_max(user_id, position) filter (is_current) as user_id, max(part) as part,
    bool_or(is_date) as is_date,
    timezone(if(bool_or(is_date), 'UTC', $timezone), max(timestamp)) as local_time,
    count(*) filter (not is_current) as restated
from judged_rows
group by tenant, session_id, if($grain = 'session', null, last_position)
