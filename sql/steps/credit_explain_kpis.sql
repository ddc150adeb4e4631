-- Grain: one row per KPI, with the credit of interaction $id and the row that it weighs most in, or why it has none.
with own_credits as (
    select kpi, credit, standard_error, driver, kpi_row from store.credits where tenant = $tenant and interaction_id = $id
),
waiting_rows as (
    select r.kpi, max(r.status) as status
    from store.kpi_rows as r
    inner join store.interactions as i
        on i.tenant = r.tenant and if(r.session_id is null, r.user_id = i.user_id, r.session_id = i.session_id)
    where i.tenant = $tenant and i.id = $id and r.status in ('pending', 'excluded')
    group by r.kpi
)
select
    f.kpi, f.grain, f.status, f.method, f.p_value, f.message, c.credit, c.standard_error, c.driver,
    coalesce(r.status, w.status) as row_status, r.timestamp, r.interactions, r.observed, r.baseline, r.credited,
    r.observed - r.baseline - r.credited as unexplained
from store.kpi_fits as f
left join own_credits as c on c.kpi = f.kpi
left join store.kpi_rows as r on r.kpi = c.kpi and r.kpi_row = c.kpi_row
left join waiting_rows as w on w.kpi = f.kpi
order by f.kpi
