-- Feedback in {table} that names no tenant takes the only one that has an interaction of that name, if an app gave it or
-- if that tenant was named in metadata. Otherwise a log that names its tenants must name them for its feedback too.
update {table} as o
set tenant = i.tenant
from (
    with names as (
        select id as name, tenant, id from store.hot_interactions
        union
        select alias, interaction_tenant, interaction_id from store.hot_aliases
        union
        select unnest(aliases), tenant, id from staged_interactions
    )
    select
        name as id, min(tenant) as tenant,
        bool_or(metadata ilike '%tenant%' and tenant = store.tenant_in(metadata)) as implied
    from names
    join store.hot_interactions using (tenant, id)
    where name in (select interaction_id from {table} where tenant = '')
    group by name
    having count(distinct tenant) = 1 and min(tenant) <> ''
) as i
where o.tenant = '' and o.interaction_id = i.id and (i.implied or {format} = 'inbox')
