-- Grain: one row per model call, keyed by tenant and id.
-- @id The id in the log, or one derived from the row's content.
-- @timestamp When the call was made, if the log says.
-- @query The last user message, without any context that Afterword added.
-- @response The model's text; NULL for a failed call, or a tool call without text.
-- @session_id The conversation that it belongs to.
-- @user_id Who asked.
-- @tenant The customer whose data this is, if any.
-- @task Which of the app's prompts made the call.
-- @model The model that answered.
-- @system The system prompt.
-- @messages The whole request in OpenAI's shape, where it held more than the system prompt and the query.
-- @contexts The contexts in the prompt.
-- @metadata Every other field. Log readers fill usage, cost, tool_calls, request, trace_id and error.
-- @version The artifact version that composed the prompt.
-- @groups The only groups that may be shown what is learned from it; NULL for all, and empty for its own user alone.
-- @public Whether it was loaded with --public, as holding nobody's private text.
-- @format How it arrived: inbox, native, or the name of a log format.
-- @file The file or source that it came from.
-- @line Where its record begins in that file.
-- @run_id The run that loaded it.
-- @loaded_at When it was loaded.
select
    id, timestamp, query, response, session_id, user_id, nullif(tenant, '') as tenant, task, model, system,
    messages, contexts, metadata, version, format, file, line, run_id, loaded_at,
    try_cast(serving -> 'visible_to' as varchar[]) as groups, public
from store.interactions
