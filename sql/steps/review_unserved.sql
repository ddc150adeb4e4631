-- Grain: one row, with how many decisions the version $serving has not learned from. Rejections do not wait for one.
with learned as (
    select v.version, v.rowid = (select max(rowid) from store.versions) as is_latest, r.started_at
    from store.versions as v
    join store.runs as r on r.id = v.run_id
),
horizon as (
    -- A run that found nothing new has seen the decisions before it too.
    select coalesce(max(greatest(started_at, if(is_latest, (
        select max(started_at) from store.runs where command = 'optimize' and (summary ->> 'status') = 'unchanged'
    ), null))), '-infinity') as since
    from learned where version = $serving
),
recent as (
    from current_decisions where decided_at > (from horizon) and coalesce(context_id, interaction_id) is not null
)
select count(distinct id) as decisions
from recent
where action <> 'rejected' and not undone and (undoes is null or undoes not in (select id from recent))
