-- Make the document rows of store.contexts match the frame `chunks`. A status that a person set is kept.
merge into store.contexts as kept
using chunks on kept.tenant = chunks.tenant and kept.id = chunks.id
when matched then update set
    groups = chunks.groups,
    user_id = chunks.user_id,
    details = chunks.details,
    status = if(kept.reason = $gone, 'active', kept.status),
    reason = nullif(kept.reason, $gone)
when not matched then
    insert (tenant, id, kind, text, sources, groups, user_id, status, details, run_id)
    values (
        chunks.tenant, chunks.id, 'document', chunks.text, chunks.sources, chunks.groups, chunks.user_id,
        'active', chunks.details, $run_id
    )
when not matched by source and kept.kind = 'document' and kept.status = 'active' then
    update set status = 'retired', reason = $gone
