-- Grain: one row per earlier version of a row that a later one with the same id replaced.
-- @kind interactions, outcomes, kpis or documents.
-- @id The row's id.
-- @content The earlier version.
-- @tenant The row's tenant, if it has one.
-- @run_id The run that replaced it.
-- @replaced_at When that was.
select kind, id, content, nullif(tenant, '') as tenant, run_id, replaced_at
from store.revisions
