-- Grain: one row per context of the $kinds that meets a condition, oldest first; if $only is set, just the one with that id.
select * replace (nullif(tenant, '') as tenant)
from (
    select
        tenant, id, kind, text, response, tool_calls, sources, task, groups, user_id, session_id,
        status, reason, bias, details, review, authored, ownerless, epoch(created_at) as created_at,
        id in (select context_id from store.holds where interaction_id is null) as held
    from store.contexts
)
where list_contains($kinds, kind) and id = coalesce($only, id) and ({where})
order by created_at, id
