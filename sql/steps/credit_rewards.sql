-- The reward of each interaction: its best signal. Trust comes first, then the kind of signal, then recency.
insert into store.rewards (tenant, interaction_id, reward, confidence, source, trusted, reason)
with answered as (
    select o.*, i.response, trim(o.correction) = trim(coalesce(i.response, '')) as confirms
    from store.outcomes as o
    join store.interactions as i on i.tenant = o.tenant and i.id = o.interaction_id
),
signals as (
    select tenant, interaction_id, if(confirms, 1, 0) as reward, 'correction' as source, 1 as rank, trusted,
        if(confirms, 'the correction repeats the response', 'the response was corrected') as reason,
        coalesce(timestamp, loaded_at) as given_at
    from answered
    where trim(correction) <> ''
    union all
    select tenant, interaction_id, score, 'score', 2, trusted, 'scored ' || round(score, 3), coalesce(timestamp, loaded_at)
    from answered
    where score is not null
)
select tenant, interaction_id, reward, if(trusted, 1, 0.7), source, trusted, reason
from signals
qualify row_number() over (partition by tenant, interaction_id order by trusted desc, rank, given_at desc, reward) = 1
