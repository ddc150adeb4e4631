-- A record in {rejects} that has a forgotten name as one of its values keeps only its file and line.
update {rejects} set raw = '', reason = 'it names something that was forgotten, so its text is not kept'
where rowid in (
    select reject_row
    from (select rowid as reject_row, unnest(regexp_extract_all(raw, '[^",;|\t\r\n]+')) as field from {rejects})
    where exists (from store.tombstones)
        and sha256(trim(field, ' :{}[]''\')) in (select hash from store.tombstones where kind = 'name')
)
