-- Grain: one row per interaction and KPI.
-- @interaction_id The interaction.
-- @kpi The KPI's name.
-- @credit How far the interaction moved the KPI from its baseline, in the KPI's own units.
-- @tenant The interaction's tenant, if it has one.
select interaction_id, kpi, credit, nullif(tenant, '') as tenant
from store.credits
