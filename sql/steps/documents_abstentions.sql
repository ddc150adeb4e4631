-- Grain: one row per interaction in which `answer` abstained and that nobody rated; the newest $limit of them.
select i.tenant, i.id, i.query, i.task, i.user_id, i.session_id
from store.interactions as i
anti join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
where i.metadata ->> 'abstained' = 'true' and trim(i.query) <> ''
order by coalesce(i.timestamp, i.loaded_at) desc, i.id
limit $limit
