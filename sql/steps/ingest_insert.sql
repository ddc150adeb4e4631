-- Move what is left in staged_{kind} to the warehouse, in the order in which it was read.
insert into {stored} by name
select
    columns(lambda c: c not in (
        'id', 'file', 'seq', 'occurrence', 'doubtful', 'repeat', 'aliases', 'feedback', 'given_groups'
    )),
    row_id(id, fingerprint, occurrence) as id,
    coalesce(file, getvariable('file')) as file,
    getvariable('format') as format,
    getvariable('run_id') as run_id
from staged_{kind}
