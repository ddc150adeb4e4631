-- Grain: one row per row of {conversations} that has lost an interaction, or that another of its thread continues.
select c.id
from {conversations} as c
left join (
    select conversation, count(*) as requests from {interactions} where conversation is not null group by conversation
) as used on used.conversation = c.id
qualify c.requests <> coalesce(used.requests, 0) or (not c.full and count(*) over (partition by c.thread, c.full) > 1)
