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
-- @visible_to The only groups that may be shown what is learned from it; NULL for all, and empty for its own user alone.
-- @public Whether it was loaded with --public, as holding nobody's private text.
-- @format How it arrived: inbox, native, or the name of a log format.
-- @file The file or source that it came from.
-- @line Where its record begins in that file.
-- @run_id The run that loaded it.
-- @loaded_at When it was loaded.
-- @message_count How many messages `messages` holds. Select long requests sparingly: each is put together when it is read.
-- @last_message_id For a long request, its last message in the `messages` view.
-- @expired Whether retention has dropped its text.
select
    i.id, timestamp, query, response, session_id, user_id, nullif(tenant, '') as tenant, task, model, system,
    case when conversation is null then messages else concat(
        '[',
        nullif((head::varchar)[2:-2], '') || ',',
        replace(
            array_to_string([substring(c.text, span[1], span[2]) for span in spans::json::bigint[][]], ','), chr(10), ','
        ),
        ']'
    )::json end as messages,
    contexts, metadata, version, format, file, line, run_id, loaded_at,
    try_cast(serving -> 'visible_to' as varchar[]) as visible_to, public,
    coalesce(json_array_length(head) + depth, json_array_length(messages))::bigint as message_count,
    conversation || ':' || last_message as last_message_id, expired
from (
    select *, case when conversation is not null then coalesce(
        messages, if(system is null, '[]', json_array(json_object('role', 'system', 'content', system)))
    ) end as head
    from store.interactions
) as i
-- With a match for every row, the rows keep their order.
left join (select id, text from store.conversations union all select '', '') as c on c.id = coalesce(conversation, '')
