-- Take the tenant, the groups and the giver of feedback from the metadata of rows that have no field for them.
-- The fingerprints are left as they are, since ids derive from them.
update staged_interactions
set serving = store.kept_to(serving, named.groups)
from (
    select seq, coalesce(store.groups_in(json_object('groups', given_groups)), store.groups_in(metadata)) as groups
    from staged_interactions
    where given_groups is not null or metadata ilike '%groups%'
) as named
where named.seq = staged_interactions.seq and named.groups is not null;

update staged_documents set groups = store.groups_in(metadata) where groups is null and metadata ilike '%groups%';
update staged_outcomes set user_id = store.user_in(metadata) where user_id is null and metadata ilike '%user%';

update staged_interactions set tenant = coalesce(store.tenant_in(metadata), '') where tenant = '' and metadata ilike '%tenant%';
update staged_outcomes set tenant = coalesce(store.tenant_in(metadata), '') where tenant = '' and metadata ilike '%tenant%';
update staged_kpis set tenant = coalesce(store.tenant_in(metadata), '') where tenant = '' and metadata ilike '%tenant%';
update staged_documents set tenant = coalesce(store.tenant_in(metadata), '') where tenant = '' and metadata ilike '%tenant%';
