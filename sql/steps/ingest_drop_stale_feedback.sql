-- Feedback on an interaction's own row judged that row's response. It does not pass to a version with another one.
-- This follows ingest_deduplicate.sql, and reads the versions that it has just set aside.
create or replace temp table stale as
select r.tenant, 'inline:' || r.id as id
from store.revisions as r
join staged_interactions as staged on staged.tenant = r.tenant and staged.id = r.id
where r.kind = 'interactions' and r.run_id = getvariable('run_id') and (r.content ->> 'response') <> staged.response
    and staged.feedback is null;

delete from staged_outcomes where (tenant, id) in (select tenant, id from stale);
delete from store.hot_outcomes where (tenant, id) in (select tenant, id from stale);
