-- Grain: one row per context of the $kinds, oldest first; if $only is set, just the one with that id.
select
    nullif(tenant, '') as tenant, id, kind, text, response, tool_calls, sources, task, groups, user_id, session_id,
    status, reason, bias, details, review, authored, ownerless, epoch(created_at) as created_at,
    id in (select context_id from store.holds where interaction_id is null) as held
from store.contexts
where list_contains($kinds, kind) and id = coalesce($only, id)
order by created_at, id
