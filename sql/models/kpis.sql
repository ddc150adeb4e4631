-- Grain: one row per KPI observation, keyed by tenant and id. With no session and no user it is system-wide.
-- @id The id in the table, or one derived from the row's content.
-- @name The KPI's name.
-- @value The observed value. Percentages are fractions; yes and no are 1 and 0.
-- @timestamp When it was observed.
-- @session_id The session that it measures.
-- @user_id The user that it measures.
-- @tenant The customer whose data this is, if any.
-- @metadata Every other field.
-- @file The file or source that it came from.
-- @line Where its record begins in that file.
-- @run_id The run that loaded it.
-- @loaded_at When it was loaded.
select
    id, name, value, timestamp, session_id, user_id, nullif(tenant, '') as tenant, metadata,
    file, line, run_id, loaded_at
from store.kpis
