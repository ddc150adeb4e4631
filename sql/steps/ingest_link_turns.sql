-- Grain: one row per call that has no follow-up yet, with the call that continues it, whichever was loaded first.
with calls as (
    select rowid as call_row, tenant, id, turn, follows, run_id, session_id,
        (coalesce(epoch_us(timestamp), 0)::hugeint << 62) + rowid as moment
    from store.hot_interactions
    where turn is not null
),
links as (
    -- Of calls with the same history, the one in the same session is meant, and else the latest before.
    select later.call_row, earlier.tenant, earlier.id as interaction_id, later.moment
    from calls as later
    asof left join calls as nearest
        on nearest.tenant = later.tenant and nearest.turn = later.follows and later.moment > nearest.moment
    left join calls as kin
        on kin.tenant = later.tenant and kin.turn = later.follows and kin.session_id = later.session_id
    join calls as earlier on earlier.call_row = coalesce(kin.call_row, nearest.call_row)
    where later.follows in (select unnest([turn, follows]) from staged_interactions)
        and getvariable('run_id') in (later.run_id, earlier.run_id)
),
first_links as (
    select links.*
    from links
    anti join store.hot_outcomes as known
        on known.tenant = links.tenant and known.interaction_id = links.interaction_id
        and coalesce(known.follow_up, known.tool_output) is not null
    qualify row_number() over (partition by tenant, interaction_id order by moment) = 1
)
select call_row, interaction_id, query, messages, system, conversation, last_message
from first_links
join store.hot_interactions as later on later.rowid = first_links.call_row
order by conversation
