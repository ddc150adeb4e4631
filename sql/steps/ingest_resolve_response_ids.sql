-- Point feedback that names a provider's response at the call which got it. Providers reuse ids, so the call must be the
-- only one with that id, or the only one made before the feedback. Otherwise the feedback joins none.
create or replace temp table answered as
with feedback as (
    select rowid as outcome_row, tenant, coalesce(given_id, interaction_id) as name, timestamp
    from store.hot_outcomes
    where not coalesce(prefix(id, 'inline:') or prefix(id, 'next:'), false)
),
candidates as (
    select f.outcome_row, f.name, i.tenant, i.id, coalesce(i.timestamp <= f.timestamp, true) as is_earlier
    from feedback as f
    join store.hot_interactions as i on i.response_id = f.name
    anti join store.hot_interactions as own
        on own.id = f.name and own.response_id is distinct from f.name and (f.tenant = own.tenant or f.tenant = '')
    where f.tenant = i.tenant or f.tenant = ''
    qualify is_earlier = max(is_earlier) over (partition by f.outcome_row)
)
select
    outcome_row, name, if(count(*) = 1, min(tenant), null) as tenant,
    if(count(*) = 1, min(id), name || '~ambiguous') as interaction_id
from candidates
group by outcome_row, name;

update store.hot_outcomes as o
set tenant = coalesce(a.tenant, o.tenant), interaction_id = a.interaction_id, given_id = a.name
from answered as a
where o.rowid = a.outcome_row and (o.tenant, o.interaction_id) <> (coalesce(a.tenant, o.tenant), a.interaction_id);
