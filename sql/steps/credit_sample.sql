-- Grain: one row per session or user that a model of the KPI $name is fitted to: the $limit with the lowest hashes.
select tenant, '{grain}:' || {grain}_id as name
from store.interactions
where {grain}_id is not null and not expired
    and ($everyone or (tenant, {grain}_id) in (select (tenant, {grain}_id) from store.kpis where name = $name))
group by tenant, {grain}_id
order by store.key_of(tenant, {grain}_id)
limit $limit
