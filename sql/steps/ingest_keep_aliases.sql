-- Remember the other names of the staged interactions. A name that is given again points to the later call.
merge into store.hot_aliases as kept
using (
    select tenant, alias, arg_max(id, seq) as id
    from (
        select seq, tenant, row_id(id, fingerprint, occurrence) as id, unnest(aliases) as alias
        from staged_interactions
        where aliases is not null
    )
    where alias <> id
    group by tenant, alias
) as given
on kept.tenant = given.tenant and kept.alias = given.alias
when matched and not kept.merged then update set interaction_tenant = given.tenant, interaction_id = given.id
when not matched then insert (tenant, alias, interaction_tenant, interaction_id, merged)
    values (given.tenant, given.alias, given.tenant, given.id, false);

-- An exported row whose id is now known as another name of a call was that call, told in less detail.
delete from store.hot_interactions
where format not in ('inbox', 'native')
    and (tenant, id) in (select tenant, alias from store.hot_aliases where not merged)
    and id not in (select id from staged_interactions where id is not null);
