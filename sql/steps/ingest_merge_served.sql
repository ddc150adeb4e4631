-- A call that both the serving module and an export recorded is one interaction: the served one, with its gaps filled.
-- They match by id, by the provider's id, or by the same query and response within two minutes.
-- The result is the number of pairs.
create or replace temp table pairs as
with served as (
    select rowid as served_row, tenant, id, if(expired, null, query) as query, response, timestamp, user_id, response_id
    from store.hot_interactions
    where format = 'inbox'
),
copies as not materialized (
    select
        rowid as copy_row, tenant, id, if(expired, null, query) as query, response, timestamp, user_id,
        turn is not null as exported
    from store.hot_interactions
    where format <> 'inbox'
),
copy_names as (
    select copy_row, tenant, id, id as name, exported, query from copies
    union all
    select copies.copy_row, copies.tenant, copies.id, aliases.alias, copies.exported, copies.query
    from copies
    join store.hot_aliases as aliases on aliases.interaction_tenant = copies.tenant and aliases.interaction_id = copies.id
),
candidates as (
    select served_row, copy_row, s.tenant, s.id, c.tenant as copy_tenant, c.id as copy_id,
        if(c.id = s.id, -2, -1) as distance
    from served as s
    join copy_names as c on c.name = s.id
    where c.tenant = s.tenant or (c.exported and c.tenant = '')
    union all
    -- Some servers reuse their response ids, so the query must agree too.
    select served_row, copy_row, s.tenant, s.id, c.tenant, c.id, -3
    from served as s
    join copy_names as c on c.name = s.response_id and c.query = s.query
    where c.exported and c.tenant in (s.tenant, '')
    union all
    select served_row, copy_row, s.tenant, s.id, c.tenant, c.id, abs(epoch(c.timestamp) - epoch(s.timestamp))
    from served as s
    join (select * from copies where exported) as c
        on c.query = s.query and coalesce(c.response, '') = coalesce(s.response, '')
    where c.tenant in (s.tenant, '') and coalesce(c.user_id = s.user_id, true)
        and abs(epoch(c.timestamp) - epoch(s.timestamp)) <= 120
        and (s.tenant, s.id) not in (select interaction_tenant, interaction_id from store.hot_aliases as aliases where merged)
),
closest_copies as (
    select * from candidates
    qualify row_number() over (partition by served_row order by distance, copy_row) = 1
)
select * from closest_copies
qualify row_number() over (partition by copy_row order by distance, served_row) = 1;

update store.hot_interactions as served
set
    response = if(served.expired, null, coalesce(served.response, copy.response)),
    model = coalesce(served.model, copy.model),
    user_id = coalesce(served.user_id, copy.user_id),
    session_id = coalesce(served.session_id, copy.session_id),
    response_id = coalesce(served.response_id, copy.response_id),
    turn = copy.turn,
    serving = if(
        copy.serving is null, served.serving, store.kept_to(served.serving, (copy.serving -> 'visible_to')::varchar[])
    ),
    metadata = if(served.expired, served.metadata, merged_metadata(copy.metadata, served.metadata))
from pairs
join store.hot_interactions as copy on copy.rowid = pairs.copy_row
where served.rowid = pairs.served_row;

delete from store.hot_interactions where rowid in (select copy_row from pairs);

update store.hot_aliases as aliases
set interaction_tenant = pairs.tenant, interaction_id = pairs.id
from pairs
where aliases.interaction_tenant = pairs.copy_tenant and aliases.interaction_id = pairs.copy_id;

delete from store.hot_aliases where (tenant, alias) in (select copy_tenant, copy_id from pairs);
insert into store.hot_aliases (tenant, alias, interaction_tenant, interaction_id, merged)
select copy_tenant, copy_id, tenant, id, true from pairs;

update store.hot_outcomes as outcomes
set tenant = pairs.tenant, interaction_id = pairs.id, given_id = coalesce(given_id, interaction_id)
from pairs
where outcomes.tenant = pairs.copy_tenant and outcomes.interaction_id = pairs.copy_id;

select count(*) from pairs;
