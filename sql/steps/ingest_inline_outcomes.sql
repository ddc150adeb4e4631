-- Feedback on an interaction's own row is an outcome too. A negative `seq` keeps it out of the count of rows read.
insert into staged_outcomes by name
select
    seq - (1::bigint << 62) as seq, file, line, repeat, 1 as occurrence, fingerprint, tenant, timestamp, user_id,
    row_id(id, fingerprint, occurrence) as interaction_id, 'inline:' || interaction_id as id,
    feedback.score, feedback.correction, feedback.comment, feedback.follow_up, feedback.tool_output,
    coalesce(feedback.trusted, true) as trusted, coalesce(feedback.trusted, false) as vouched,
    coalesce(feedback.episode, false) as episode
from staged_interactions
where feedback is not null;

-- Feedback on an exported call belongs to the tenant of the served call that it was merged into.
update staged_outcomes as staged
set tenant = aliases.interaction_tenant
from store.hot_aliases as aliases
where aliases.tenant = staged.tenant and aliases.alias = staged.interaction_id
    and aliases.interaction_tenant <> aliases.tenant;
