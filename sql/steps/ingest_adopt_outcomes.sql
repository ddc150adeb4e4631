-- Feedback in {table} that names no tenant takes that of the only interaction with its id, if an app gave it or if
-- that tenant was named in metadata. Otherwise a log that names its tenants must name them for its feedback too.
update {table} as o
set tenant = i.tenant
from (
    select id, min(tenant) as tenant, bool_or(metadata ilike '%tenant%' and tenant = store.tenant_in(metadata)) as implied
    from store.interactions
    where id in (select interaction_id from {table} where tenant = '')
    group by id
    having count(*) = 1 and min(tenant) <> ''
) as i
where o.tenant = '' and o.interaction_id = i.id and (i.implied or {format} = 'inbox')
