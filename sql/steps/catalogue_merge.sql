-- Write the table `catalogue_changes` into store.contexts.
merge into store.contexts as kept
using catalogue_changes as new on kept.tenant = new.tenant and kept.id = new.id
when matched then update set
    text = new.text, response = new.response, sources = new.sources, groups = new.groups, user_id = new.user_id,
    session_id = new.session_id, status = new.status, reason = new.reason, bias = new.bias, details = new.details,
    ownerless = new.ownerless, tool_calls = new.tool_calls
when not matched then
    insert (
        tenant, id, kind, text, response, sources, task, groups, user_id, session_id,
        status, reason, bias, details, authored, ownerless, tool_calls, run_id
    )
    values (
        new.tenant, new.id, new.kind, new.text, new.response, new.sources, new.task, new.groups, new.user_id,
        new.session_id, new.status, new.reason, new.bias, new.details, new.authored, new.ownerless, new.tool_calls, $run_id
    )
