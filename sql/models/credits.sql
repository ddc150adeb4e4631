-- Grain: one row per interaction and KPI. Credit is association: it says what went with a better KPI, not what caused it.
-- @interaction_id The interaction.
-- @kpi The KPI's name.
-- @credit How far the interaction moved the KPI from its baseline, in the KPI's own units and sign.
-- @standard_error The uncertainty of the credit, in the same units.
-- @method decomposition, or the fixed rule that was used: equal, last_touch or time_decay.
-- @verified True when the KPI passed the permutation test. Otherwise the credit may be chance.
-- @driver What about the interaction weighed most in a decomposed credit.
-- @tenant The interaction's tenant, if it has one.
select
    c.interaction_id, c.kpi, c.credit, c.standard_error, f.method,
    coalesce(f.status = 'explained', false) as verified, c.driver, nullif(c.tenant, '') as tenant
from store.credits as c
left join store.kpi_fits as f on f.kpi = c.kpi
