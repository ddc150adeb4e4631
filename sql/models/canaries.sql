-- Grain: one row per canary and share that it has run at.
-- @version The version on trial.
-- @baseline The version that everybody else got.
-- @share The share of users who got `version`.
-- @started_at When it began at this share.
-- @ended_at When its end was recorded; NULL while it runs.
-- @outcome resized, promoted, stopped, rolled back or replaced; NULL while it runs.
-- @reason The evidence, where it was rolled back.
-- @run_id The run that started it.
select version, baseline, share, started_at, ended_at, outcome, reason, run_id
from store.canaries
