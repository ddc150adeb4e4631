-- Grain: one row per KPI and session, user row or period. Where it was used, baseline + credited + unexplained = observed.
-- @kpi The KPI's name.
-- @timestamp The row's timestamp; for a session or user with no row, its last interaction's.
-- @session_id The session, for a KPI with a row per session.
-- @user_id The user, where known.
-- @part The value of the metadata field that a system-wide KPI is broken down by.
-- @status used; pending, while its window is open; unmatched; excluded, on an incident day; or old, past the row limit or retention.
-- @interactions How many interactions could have moved it.
-- @observed Its latest value; NULL while a value is awaited.
-- @baseline What level, volume, trend, weekday and the questions asked account for.
-- @credited What the responses account for: the sum of the credits in this row.
-- @unexplained The rest.
-- @tenant The row's tenant, if it has one.
select
    kpi, timestamp, session_id, user_id, part, status, interactions, observed, baseline, credited,
    observed - baseline - credited as unexplained, nullif(tenant, '') as tenant
from store.kpi_rows
