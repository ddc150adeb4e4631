-- Feedback on a session names it as 'session:<id>'. Point it at the session's last interaction before the feedback, which
-- may only now have arrived. Without a tenant, it goes to the only one that has such a session.
update store.hot_outcomes as outcomes
set tenant = ending.tenant, interaction_id = ending.id, given_id = ending.name, episode = true
from (
    select
        o.rowid as outcome, min(i.tenant) as tenant, 'session:' || i.session_id as name,
        arg_max(i.id, (coalesce(i.timestamp <= o.timestamp, true), i.timestamp is not null, i.timestamp, i.rowid)) as id
    from store.hot_outcomes as o
    inner join store.hot_interactions as i on 'session:' || i.session_id = coalesce(o.given_id, o.interaction_id)
    where prefix(coalesce(o.given_id, o.interaction_id), 'session:')
        and (i.tenant = o.tenant or (o.tenant = '' and o.given_id is null))
        and (o.episode or (o.tenant, o.interaction_id) not in (select (tenant, id) from store.hot_interactions))
    group by o.rowid, i.session_id
    having count(distinct i.tenant) = 1
) as ending
where outcomes.rowid = ending.outcome and (outcomes.interaction_id, outcomes.episode) <> (ending.id, true)
