-- Rows of one {kind} file that have no id and the same content are true repeats: number them, to give each its own id.
update staged_{kind} as staged
set occurrence = numbered.occurrence
from (
    with earlier as (
        select fingerprint, count(*) as seen
        from store.sightings
        where file = getvariable('file') and fingerprint in (select fingerprint from staged_{kind} where id is null)
        group by fingerprint
    ),
    repeated as (
        select fingerprint from staged_{kind} where id is null group by fingerprint having count(*) > 1
        union
        select fingerprint from earlier
    )
    select seq, coalesce(seen, 0) + row_number() over (partition by file, fingerprint order by seq) as occurrence
    from staged_{kind}
    semi join repeated using (fingerprint)
    left join earlier using (fingerprint)
    where id is null
) as numbered
where staged.seq = numbered.seq and numbered.occurrence > 1;

-- A last line without its end is read again next time, so it must not count as seen before.
insert into store.hot_sightings (file, fingerprint)
select if(line <= getvariable('bookmarked_lines'), getvariable('file'), earlier_readings(getvariable('file'))), fingerprint
from staged_{kind}
where id is null and getvariable('bookmarked_lines') is not null;
