-- Grain: one row per declared source that has been pulled.
-- @name Its name in the settings.
-- @status fresh, stale or failed, as of the last pull.
-- @pulled_at When it was last pulled.
-- @fresh_at When it last brought a new row.
-- @error Why the last pull failed.
select name, status, pulled_at, fresh_at, error
from store.sources
