-- Give the frame `changes` its statuses, and note them in the history.
update store.contexts
set status = changes.status, reason = changes.reason
from changes
where contexts.tenant = changes.tenant and contexts.id = changes.id and contexts.status <> 'rejected';
insert into store.context_history (tenant, context_id, status, reason, run_id)
select tenant, id, status, reason, run_id from changes;
