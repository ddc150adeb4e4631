-- Make the document rows of store.contexts match the frame `chunks`. A status that a person set is kept.
-- Nothing else retires a chunk, so a retired one that is back in its document serves again.
merge into store.contexts as kept
using chunks on kept.tenant = chunks.tenant and kept.id = chunks.id
when matched then update set
    groups = chunks.groups,
    user_id = chunks.user_id,
    details = chunks.details,
    status = if(kept.status = 'retired', 'active', kept.status),
    reason = if(kept.status = 'retired', null, kept.reason)
when not matched then
    insert (tenant, id, kind, text, sources, groups, user_id, status, details, run_id)
    values (
        chunks.tenant, chunks.id, 'document', chunks.text, chunks.sources, chunks.groups, chunks.user_id,
        'active', chunks.details, $run_id
    )
when not matched by source and kept.kind = 'document' and kept.status = 'active' then
    update set status = 'retired', reason = 'its document changed or was removed'
