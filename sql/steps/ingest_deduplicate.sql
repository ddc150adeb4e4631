-- Leave one row per key in staged_{kind}, and only what the warehouse lacks. Of two versions the later wins, unless it
-- only repeats history; the other goes to `revisions`. The KPIs of one order may share its id, so theirs
-- has the {name} too. The result is the number of rows that replace a version.
create or replace temp view staged_keys as
select seq, tenant, row_id(id, fingerprint, occurrence) as id, {name} as name, fingerprint, repeat
from staged_{kind};

create or replace temp table outdone as
with contested as (
    select hash(tenant, id) as key from staged_keys group by key having count(*) > 1
)
select seq, first(seq) over versions as winner, fingerprint <> first(fingerprint) over versions and not repeat as differs
from staged_keys
where hash(tenant, id) in (select key from contested)
window versions as (partition by tenant, id, name order by repeat, seq desc)
qualify seq <> winner;

-- A served call and its exported copy are not versions of each other: ingest_merge_served.sql joins them.
create or replace temp table matched as
select staged.seq, stored.rowid as stored_row, staged.repeat or staged.fingerprint = stored.fingerprint as same
from staged_keys as staged
join (select rowid, tenant, id, fingerprint, format, {name} as key_name from {stored}) as stored
    on stored.tenant = staged.tenant and stored.id = staged.id and stored.key_name = staged.name
where staged.seq not in (select seq from outdone)
    and ('{kind}' <> 'interactions' or coalesce(stored.format = 'inbox', false) = (getvariable('format') = 'inbox'))
union all
select staged.seq, null, true
from staged_keys as staged
semi join store.hot_aliases as aliases
    on aliases.tenant = staged.tenant and aliases.alias = staged.id
    and (aliases.merged or getvariable('format') <> 'native')
where '{kind}' = 'interactions' and getvariable('format') <> 'inbox';

update outdone set differs = false where winner in (select seq from matched where same);

insert into store.revisions (kind, tenant, id, content, run_id)
select '{kind}', tenant, row_id(id, fingerprint, occurrence), revision(to_json(staged)), getvariable('run_id')
from staged_{kind} as staged
where seq >= 0 and seq in (select seq from outdone where differs)
union all
select '{kind}', tenant, id, revision(to_json(stored)), getvariable('run_id')
from {stored} as stored
where rowid in (select stored_row from matched where same is not true and seq >= 0);

delete from {stored} where rowid in (select stored_row from matched where same is not true);
delete from staged_{kind} where seq in (select seq from outdone union all select seq from matched where same);

select count(distinct seq)
from (select seq from matched where same is not true union all select winner from outdone where differs)
where seq >= 0;
