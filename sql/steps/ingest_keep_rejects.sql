-- Store the batch's rejects, each once however often its file is read. Rejects from lines that are being read again,
-- unchanged or now complete, give way to the new verdict. The text of what was forgotten stays out.
update staged_rejects
set raw = '[forgotten]', reason = 'it cannot be read, and names something that was forgotten'
where exists (from store.tombstones) and rowid in (
    select place
    from (select rowid as place, unnest(regexp_split_to_array(raw, '\s*["{},;|\t]\s*')) as word from staged_rejects)
    where sha256(trim(word, ': ')) in (select hash from store.tombstones)
);

delete from store.rejects as kept
where file = getvariable('file') and line > getvariable('rejudged_after')
    and (getvariable('same_bytes') or reason = getvariable('cut_off'))
    and (line, reason, raw) not in (select line, reason, raw from staged_rejects);

insert into store.rejects by name
select staged.*, getvariable('run_id') as run_id
from staged_rejects as staged
anti join store.rejects as kept
    on kept.file = staged.file and kept.line = staged.line and kept.reason = staged.reason and kept.raw = staged.raw;
