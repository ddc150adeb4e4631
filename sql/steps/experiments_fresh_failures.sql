-- Grain: one row. The bad interactions that something was loaded about after the last learning run, and after $since.
with last_learned as (
    select coalesce(greatest(max(created_at), $since::timestamptz), '-infinity') as learned_at
    from store.versions
),
recent_interactions as (
    select tenant, interaction_id from store.outcomes, last_learned where loaded_at > learned_at
    union
    select tenant, id from store.interactions, last_learned where loaded_at > learned_at
)
select count(*) as failures
from store.rewards
inner join recent_interactions using (tenant, interaction_id)
where reward < 0.5
