-- Point feedback that names a trace, a wrapper span or a merged copy at the interaction itself. A trace's score moves
-- on when a later export shows that another call answered; any other name, once resolved, stays so.
update store.hot_outcomes as outcomes
set tenant = named.tenant, interaction_id = named.id, given_id = named.alias
from (
    select a.interaction_tenant as tenant, a.interaction_id as id, a.tenant as alias_tenant, a.alias,
        a.alias = (i.metadata ->> 'trace_id') as is_trace
    from store.hot_aliases as a
    join store.hot_interactions as i on i.tenant = a.interaction_tenant and i.id = a.interaction_id
    anti join store.hot_interactions as own on own.tenant = a.tenant and own.id = a.alias
    where a.alias in (select coalesce(given_id, interaction_id) from store.hot_outcomes)
) as named
where named.alias = coalesce(outcomes.given_id, outcomes.interaction_id)
    and outcomes.tenant in (named.alias_tenant, named.tenant)
    and (outcomes.given_id is null or named.is_trace)
    and (outcomes.tenant, outcomes.interaction_id) <> (named.tenant, named.id)
