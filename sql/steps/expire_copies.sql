-- Grain: one row per copy of text that is older than the variable `cutoff`, with the table that has it.
select 'revisions' as kind, rowid
from store.revisions
where kind in ('interactions', 'outcomes')
    and try_cast(coalesce(content ->> 'timestamp', content ->> 'loaded_at', replaced_at::varchar) as timestamptz) < getvariable('cutoff')
union all
select 'rejects', rowid from store.rejects where raw <> '' and rejected_at < getvariable('cutoff')
union all
select 'contexts', rowid
from store.contexts
where kind = 'example' and status = 'retired' and review is null and not authored
    and (tenant, sources[1]) in (select (tenant, id) from store.interactions where expired)
