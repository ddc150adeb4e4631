-- Grain: one row per run, batch and Great Expectations check.
-- @run_id The run.
-- @file The batch that was checked.
-- @kind The kind of row whose suite holds the check.
-- @name The check, as --allow names it.
-- @passed Whether the batch met it.
-- @stopped Whether it kept the batch from loading.
-- @observed What was found.
-- @expectation The expectation's type and arguments.
select run_id, file, kind, name, passed, stopped, observed, expectation
from store.checks
