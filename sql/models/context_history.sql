-- Grain: one row per change in the status of an example or instruction.
-- @context_id The context's id.
-- @tenant The context's tenant.
-- @status The status that it took.
-- @reason Why.
-- @run_id The run that changed it.
-- @changed_at When.
select context_id, nullif(tenant, '') as tenant, status, reason, run_id, changed_at
from store.context_history
