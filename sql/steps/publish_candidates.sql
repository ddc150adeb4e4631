-- Grain: one row per candidate that reached the gate, oldest first.
select
    version, inputs, budget, verdict, gate, tuning, forced, withheld, outdated,
    version in (select version from store.servings) as served,
    coalesce((
        select arg_max(s.version <> v.version, s.rowid) from store.servings as s
        where s.version = v.version or (s.replaced = v.version and s.action = 'rollback')
    ), false) as rolled_back,
    exists (
        from store.servings as s
        where s.action <> 'publish' and s.run_id <> v.run_id
            and s.since > coalesce((select r.started_at from store.runs as r where r.id = v.run_id), v.created_at)
    ) as overtaken
from store.versions as v
order by v.rowid
