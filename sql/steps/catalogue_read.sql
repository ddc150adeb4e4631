-- Grain: one row per context of the $kinds, oldest first.
select
    nullif(tenant, '') as tenant, id, kind, text, response, sources, task, groups, user_id, session_id,
    status, reason, bias, details, review, authored, epoch(created_at) as created_at
from store.contexts
where list_contains($kinds, kind)
order by created_at, id
