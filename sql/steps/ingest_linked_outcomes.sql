-- Keep what ingest_link_turns.sql found and the frame `reactions` read from it.
insert into store.hot_outcomes by name
select
    later.tenant, 'next:' || r.interaction_id as id, r.interaction_id, timestamp, format, file, line, user_id,
    getvariable('run_id') as run_id, r.follow_up, r.tool_output
from reactions as r
join store.hot_interactions as later on later.rowid = r.call_row
where coalesce(r.follow_up, r.tool_output) is not null
order by r.call_row
