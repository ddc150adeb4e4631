-- Grain: one row per message of the long requests, which share them. From an interaction's `last_message_id`,
-- `previous_id` leads back to its first message after the system prompt. The ids change when a conversation grows.
-- @id The message's id.
-- @previous_id The message before it.
-- @message The message, in OpenAI's shape.
select id || ':' || (place - 1) as id, id || ':' || parent as previous_id, line::json as message
from (
    select
        id, unnest(string_split(text, chr(10))) as line, unnest(parents::json::integer[]) as parent,
        generate_subscripts(parents::json::integer[], 1) as place
    from store.conversations
)
