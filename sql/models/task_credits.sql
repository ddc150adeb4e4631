-- Grain: one row per task, KPI and tenant. This is association; tasks differ in more than their responses.
-- @task The task; NULL for interactions with none.
-- @kpi The KPI's name.
-- @interactions How many credited interactions it has.
-- @credit The sum of their credits, in the KPI's own units.
-- @mean_credit The credit of an average one.
-- @verified True when the KPI passed the permutation test.
-- @tenant The tenant, if there is one.
select
    i.task, c.kpi, count(*) as interactions, sum(c.credit) as credit, avg(c.credit) as mean_credit,
    c.verified, c.tenant
from main.credits as c
inner join store.interactions as i on i.tenant = coalesce(c.tenant, '') and i.id = c.interaction_id
group by i.task, c.kpi, c.verified, c.tenant
