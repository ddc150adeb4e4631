-- What moved a KPI? For each KPI, the ten interactions credited most and the ten blamed most.
-- Credit is association, and may be chance where `verified` is false.
with ranked_credits as (
    select *, row_number() over (partition by kpi, credit > 0 order by abs(credit) desc, interaction_id) as place
    from credits
    where credit <> 0
)
select c.kpi, c.credit, c.verified, c.driver, c.interaction_id, c.tenant, i.query, i.response
from ranked_credits as c
join interactions as i on i.id = c.interaction_id and i.tenant is not distinct from c.tenant
where c.place <= 10
order by c.kpi, c.credit desc, c.interaction_id
