-- Grain: one row per chunk and interaction that a scorer measured: the newest measurement, squeezed into -1 to 1.
select
    u.tenant, u.interaction_id, u.context_id,
    tanh(arg_max(coalesce(u.good_gain, 0) - coalesce(u.bad_gain, 0), u.measured_at)) as gain
from store.utilities as u
semi join store.contexts as c on c.id = u.context_id and c.kind = 'document'
group by u.tenant, u.interaction_id, u.context_id
having gain <> 0
order by u.tenant, u.interaction_id, u.context_id
