-- Grain: one row per document, keyed by tenant and id, in its latest version.
-- @id The id in the table; for a file, its path from the folder that was named.
-- @text The whole text. Headings are in Markdown.
-- @title The title.
-- @source Where it can be found, for citations.
-- @timestamp When it was written, if known.
-- @tenant The only tenant that it is served to, if any.
-- @groups The only groups that it is served to, if any.
-- @user_id The only user that it is served to, if any.
-- @metadata Every other field.
-- @file The file or source that it came from.
-- @line Where its record begins in that file.
-- @run_id The run that loaded it.
-- @loaded_at When it was loaded.
select
    id, text, title, source, timestamp, nullif(tenant, '') as tenant, groups, user_id, metadata,
    file, line, run_id, loaded_at
from store.documents
