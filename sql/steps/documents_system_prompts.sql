-- Grain: one row per tenant, task and system prompt; the 20 that were used last, newest first.
-- A prompt is current unless it has not been used since the newest one first was.
with used as (
    select tenant, task, system, (coalesce(timestamp, loaded_at), rowid) as moment
    from store.interactions
    where trim(system) <> ''
),
prompts as (
    select tenant, task, system, min(moment) as first_used, max(moment) as last_used
    from used
    group by tenant, task, system
)
select tenant, task, system, last_used >= first_value(first_used) over newest_first as is_current
from prompts
window newest_first as (partition by tenant, task order by last_used desc)
qualify row_number() over newest_first <= 20
order by tenant, task, last_used desc
