-- A table that is read again with another value for the same KPI, time and subject has restated that value.
create or replace temp table restated as
select stored.rowid as stored_row
from store.hot_kpis as stored
semi join staged_kpis as staged
    on (staged.tenant, staged.name, staged.timestamp, staged.session_id, staged.user_id, staged.metadata)
    is not distinct from (stored.tenant, stored.name, stored.timestamp, stored.session_id, stored.user_id, stored.metadata)
where stored.file = getvariable('file') and prefix(stored.id, lower(hex(stored.fingerprint)))
    and stored.id not in (select row_id(id, fingerprint, occurrence) from staged_kpis);

insert into store.revisions (kind, tenant, id, content, run_id)
select 'kpis', tenant, id, revision(to_json(stored)), getvariable('run_id')
from store.hot_kpis as stored
where rowid in (select stored_row from restated);

delete from store.hot_kpis where rowid in (select stored_row from restated);
