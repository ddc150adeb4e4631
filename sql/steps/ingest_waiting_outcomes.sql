-- How many of the outcomes just loaded name an interaction that the warehouse does not have yet, and how many of those
-- name an id that another tenant has.
select count(*), count(*) filter (staged.interaction_id in (select id from store.interactions))
from staged_outcomes as staged
anti join store.interactions as i on i.tenant = staged.tenant and i.id = staged.interaction_id
anti join store.aliases as a on a.tenant = staged.tenant and a.alias = staged.interaction_id
where staged.seq >= 0
