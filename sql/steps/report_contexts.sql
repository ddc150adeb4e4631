-- Grain: one row per example or instruction whose status the run $run_id changed; at most $shown of each kind and fate.
with changes as (
    select tenant, context_id, status, reason, run_id,
        lag(status) over (partition by tenant, context_id order by changed_at, rowid) as status_before
    from store.context_history
    where context_id in (select context_id from store.context_history where run_id = $run_id)
),
fates as (
    select
        c.id, c.kind, c.text, c.response, c.tool_calls, c.task, nullif(c.tenant, '') as tenant, c.bias, c.details,
        changes.reason,
        case
            when changes.status = 'active' then 'new'
            when changes.status = 'pending' then 'pending'
            when changes.status_before = 'active' then 'retired'
            else 'turned down'
        end as fate
    from changes
    join store.contexts as c on c.tenant = changes.tenant and c.id = changes.context_id
    where changes.run_id = $run_id
        -- Of a cluster's proposals, only the best was tried on unseen failures.
        and not (changes.status = 'discarded' and json_exists(c.details, 'cluster') and not json_exists(c.details, 'unseen'))
)
select *, count(*) over (partition by kind, fate) as of_all
from fates
where kind = 'instruction' or fate <> 'turned down'
qualify row_number() over (
    partition by kind, fate
    order by (details ->> 'corrected') = 'true' desc, try_cast(details ->> 'interactions' as integer) desc, bias desc, id
) <= $shown
order by fate, (details ->> 'corrected') = 'true' desc, id
