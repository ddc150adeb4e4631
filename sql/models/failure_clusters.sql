-- Grain: one row per cluster of similar failures that a run tried to write an instruction for.
-- @id The cluster's id; an instruction's details name it.
-- @tenant Its tenant.
-- @task Its task.
-- @failures How many interactions it holds.
-- @interactions Their ids.
-- @cost The failures, each weighted by how sure its verdict is.
-- @outcome What came of the attempt.
-- @instruction_id The instruction that was accepted, if one was.
-- @run_id The run that tried it.
-- @tried_at When.
select
    id, nullif(tenant, '') as tenant, task, len(interactions) as failures, interactions, cost, outcome,
    instruction_id, run_id, tried_at
from store.failure_clusters
