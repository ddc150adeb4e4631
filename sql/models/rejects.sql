-- Grain: one row per record that could not be loaded.
-- @file The file or source that it came from.
-- @line Where the record begins in that file.
-- @reason What is wrong with it.
-- @raw The record as it was read. Of a record over the size limit, only the start.
-- @run_id The run that first rejected it.
-- @rejected_at When that was.
select file, line, reason, raw, run_id, rejected_at
from store.rejects
