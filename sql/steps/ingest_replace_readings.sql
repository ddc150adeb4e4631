-- A row without an id gets another one when its line is read with other options, so the earlier reading must go.
-- A reading for another tenant, or with another {label}, is a row of its own. The result is the number replaced.
create or replace temp table misread as
select rowid as stored_row, tenant, id
from {stored}
where file = getvariable('file') and prefix(id, lower(hex(fingerprint)))
    and fingerprint in (select fingerprint from store.sightings where file = earlier_readings(getvariable('file')))
    and line between getvariable('rejudged_after') + 1 and getvariable('bookmarked_lines') + 1
    and (line <= getvariable('bookmarked_lines') or line in (select line from staged_{kind}))
    and (tenant = '' or tenant in (select tenant from staged_{kind}))
    and (coalesce({label}, '') = '' or {label} in (select {label} from staged_{kind}))
    and id not in (select row_id(id, fingerprint, occurrence) from staged_{kind});

insert into store.revisions (kind, tenant, id, content, run_id)
select '{kind}', tenant, id, revision(to_json(stored)), getvariable('run_id')
from {stored} as stored
where rowid in (select stored_row from misread);

delete from store.hot_outcomes where (tenant, id) in (select tenant, 'inline:' || id from misread);
delete from {stored} where rowid in (select stored_row from misread);

select count(*) from misread;
