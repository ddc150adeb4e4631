-- Grain: one row per piece of feedback, keyed by tenant and id. It may arrive before its interaction.
-- @id The id in the log, or one derived from the row's content.
-- @interaction_id The interaction that it is about.
-- @timestamp When it was given, if the log says.
-- @score From 0 (bad) to 1 (good), after any declared scale was applied.
-- @correction The response that should have been given: text, or a message with `tool_calls` as JSON.
-- @comment A remark on the response.
-- @follow_up What the user said next.
-- @tool_output What the tool that the response called returned.
-- @trusted False for feedback that an app passed on and nobody vouched for.
-- @given_by The user who gave it, if the log says. For feedback on an interaction's own row, that row's user.
-- @vouched Whether its source said `trusted`, and was not merely taken to be.
-- @episode Whether its score is that of the session up to this interaction, and not of the interaction alone.
-- @metadata Every other field, such as the name and value of a named score.
-- @tenant The interaction's tenant, if it has one.
-- @file The file or source that it came from.
-- @line Where its record begins in that file.
-- @run_id The run that loaded it.
-- @loaded_at When it was loaded.
select
    id, interaction_id, timestamp, score, correction, comment, follow_up, tool_output, trusted, metadata,
    nullif(tenant, '') as tenant, file, line, run_id, loaded_at, user_id as given_by, vouched, episode
from store.outcomes
