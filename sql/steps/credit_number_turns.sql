-- Grain: one row per interaction. `turn` numbers them from 0, session by session; one with no session is its own.
create or replace temp table turns as
with placed_interactions as (
    select
        tenant, id, timestamp, session_id, user_id, expired, rowid as position,
        if(session_id is null, 'i' || id, 's' || session_id) as session_key
    from slice_interactions
)
select
    row_number() over (order by tenant, session_key, timestamp, position) - 1 as turn,
    dense_rank() over (order by tenant, session_key) as session,
    tenant, id, timestamp, session_id, expired,
    coalesce(user_id, min(user_id) over (partition by tenant, session_key)) as user_id,
    max(timestamp) over (partition by tenant, session_key) as session_end
from placed_interactions
