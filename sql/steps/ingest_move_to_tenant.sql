-- A call that was stored with no tenant moves to the one that its trace's metadata is now seen to name, with its
-- other names and its feedback. Left behind, it would be a double that every tenant is served.
create or replace temp table moving as
select stored.id, min(staged.tenant) as tenant
from staged_interactions as staged
join store.hot_interactions as stored
    on stored.tenant = '' and stored.id = staged.id and stored.timestamp is not distinct from staged.timestamp
where stored.format = getvariable('format') and staged.tenant = (staged.metadata ->> 'tenant')
    and (staged.tenant, staged.id) not in (select tenant, id from store.hot_interactions where tenant <> '')
group by stored.id;

update store.hot_interactions as i set tenant = moving.tenant from moving where i.tenant = '' and i.id = moving.id;
update store.hot_outcomes as o set tenant = moving.tenant from moving where o.tenant = '' and o.interaction_id = moving.id;
delete from store.hot_aliases where interaction_tenant = '' and interaction_id in (select id from moving) and not merged;
