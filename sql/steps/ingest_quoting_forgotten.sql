-- Grain: one row per interaction in {interactions} whose history may have a message by which an erased turn is known.
with messages as (
    select {row} as quoting_row, null as conversation, unnest(json_extract(messages, '$[*]')) as message
    from {interactions}
    where json_type(messages) = 'ARRAY'
    union all
    select null, id, unnest(string_split(text, chr(10)))::json from {conversations}
),
quotations as (
    select distinct quoting_row, conversation
    from (
        select *, unnest([message ->> 'content'] || json_extract_string(message, '$.content[*].text')) as said
        from messages
    )
    where sha256(said) in (select hash from store.tombstones where kind = 'query')
)
select {row} as row, tenant as scope, messages, system, conversation, last_message
from {interactions}
where {row} in (select quoting_row from quotations) or conversation in (select conversation from quotations)
