-- Grain: one row per interaction that a review, a rollback or a standing instruction rests on.
select tenant, unnest(
    sources || coalesce(details ->> '$.helps[*]', []) || coalesce(details ->> '$.withheld[*]', [])
) as interaction_id
from store.contexts
where (kind = 'example' and review is not null) or (kind = 'instruction' and status in ('active', 'pending'))
union
select tenant, interaction_id from store.holds where interaction_id is not null
