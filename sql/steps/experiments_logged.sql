-- Grain: one row per rewarded interaction that the serving module composed since $since; the newest $limit.
select
    nullif(i.tenant, '') as tenant, i.id, i.query, i.task, i.user_id, i.session_id, r.reward,
    i.messages, i.system, i.conversation, i.last_message,
    coalesce(json_extract_string(i.serving, '$.groups[*]'), []) as groups,
    coalesce(json_extract_string(i.contexts, '$[*].id'), []) as served,
    i.serving -> 'odds' as odds,
    i.serving ->> 'arm' as arm
from store.interactions as i
inner join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
where (i.serving ->> 'arm') in ('current', 'canary', 'control', 'shadow')
    and coalesce(i.timestamp >= $since::timestamptz, true)
order by i.timestamp desc, i.tenant, i.id
limit $limit
