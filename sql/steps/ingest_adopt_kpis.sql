-- A KPI row in {table} that names no tenant takes that of its session or user, if their interactions name one tenant,
-- in their metadata.
update {table} as k
set tenant = i.tenant
from (
    select subject, min(tenant) as tenant
    from (select unnest(['s' || session_id, 'u' || user_id]) as subject, tenant, metadata from store.interactions)
    where subject in (select coalesce('s' || session_id, 'u' || user_id) from {table} where tenant = '')
    group by subject
    having min(tenant) = max(tenant) and bool_or(metadata ilike '%tenant%' and tenant = store.tenant_in(metadata))
) as i
where k.tenant = '' and i.subject = coalesce('s' || k.session_id, 'u' || k.user_id)
