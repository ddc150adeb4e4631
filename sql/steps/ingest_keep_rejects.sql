-- Store the batch's rejects, each once however often its file is read. Rejects from lines that are being read again,
-- unchanged or now complete, give way to the new verdict.
delete from store.rejects as kept
where file = getvariable('file') and line > getvariable('rejudged_after')
    and (getvariable('same_bytes') or reason = getvariable('cut_off'))
    and (line, reason, raw) not in (select line, reason, raw from staged_rejects);

insert into store.rejects by name
select staged.*, getvariable('run_id') as run_id
from staged_rejects as staged
anti join store.rejects as kept
    on kept.file = staged.file and kept.line = staged.line and kept.reason = staged.reason and kept.raw = staged.raw;
