-- A row that is there already takes what this reading says about who may see it.
update store.hot_interactions as stored
set public = coalesce(getvariable('public'), stored.public), serving = coalesce(staged.serving, stored.serving)
from (select tenant, row_id(id, fingerprint, occurrence) as id, fingerprint, repeat, serving from staged_interactions) as staged
where staged.tenant = stored.tenant and staged.id = stored.id and stored.format <> 'inbox'
    and (staged.fingerprint = stored.fingerprint or staged.repeat)
    and (stored.public <> getvariable('public') or coalesce(staged.serving::varchar <> coalesce(stored.serving::varchar, ''), false))
