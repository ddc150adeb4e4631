-- What the user or a tool said next is an outcome of the call before, whichever of the two calls was loaded first.
insert into store.outcomes by name
with calls as (
    select rowid as call_row, tenant, id, turn, follows, run_id, session_id,
        (coalesce(epoch_us(timestamp), 0)::hugeint << 40) + rowid as moment
    from store.interactions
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
    where later.follows is not null and getvariable('run_id') in (later.run_id, earlier.run_id)
),
first_links as (
    select links.*
    from links
    anti join store.outcomes as known
        on known.tenant = links.tenant and known.interaction_id = links.interaction_id
        and coalesce(known.follow_up, known.tool_output) is not null
    qualify row_number() over (partition by tenant, interaction_id order by moment) = 1
),
requests as (
    select first_links.tenant, interaction_id, timestamp, format, file, line, user_id,
        from_json(messages, '[{"role": "VARCHAR", "content": "JSON"}]') as turns, query
    from first_links
    join store.interactions as later on later.rowid = first_links.call_row
),
reactions as (
    select *, turns[len(turns) + 2 - list_position(list_reverse([t.role for t in turns]), 'assistant'):] as said
    from requests
)
select
    tenant, 'next:' || interaction_id as id, interaction_id, timestamp, format, file, line, user_id,
    getvariable('run_id') as run_id,
    if(turns is null or 'user' in [t.role for t in said], query, null) as follow_up,
    nullif(array_to_string([t.content ->> '$' for t in said if t.role = 'tool'], chr(10)), '') as tool_output
from reactions
where coalesce(follow_up, tool_output) is not null
