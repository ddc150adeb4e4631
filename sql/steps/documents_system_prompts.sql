-- Grain: one row per tenant, task and system prompt; the 20 that were used last and 20 common ones, newest first.
-- `asker` is the one user or session that sent it; NULL if there were several, or a call without either.
with used as (
    select
        tenant, task, system, coalesce('u' || user_id, 's' || session_id, '') as asker,
        (coalesce(timestamp, loaded_at), rowid) as moment
    from store.interactions
    where trim(system) <> ''
),
prompts as (
    select
        tenant, task, system, min(moment) as first_used, max(moment) as last_used,
        if(min(asker) = max(asker), nullif(min(asker), ''), null) as asker
    from used
    group by tenant, task, system
)
select tenant, task, system, asker, [epoch_us(first_used[1]), first_used[2]] as first_used,
    [epoch_us(last_used[1]), last_used[2]] as last_used
from prompts
qualify row_number() over (partition by tenant, task order by asker is null desc, prompts.last_used desc) <= 20
    or row_number() over (partition by tenant, task order by prompts.last_used desc) <= 20
order by tenant, task, prompts.last_used desc
