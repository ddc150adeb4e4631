-- Drop the text that is older than the variable `cutoff` from the hot tables. Of an interaction's metadata, its usage
-- and cost stay, and of its contexts those that serving recorded, which are only ids.
update store.hot_interactions
set expired = true, query = '', response = null, system = null, messages = null,
    conversation = null, last_message = null, depth = null, spans = null,
    contexts = if(format = 'inbox', contexts, null),
    metadata = nullif(json_merge_patch('{}', json_object(
        'usage', if(json_type(metadata, 'usage') = 'OBJECT', metadata -> 'usage', null),
        'cost', try_cast(metadata ->> 'cost' as double)
    )), '{}')
where not expired and coalesce(timestamp, loaded_at) < getvariable('cutoff');

update store.hot_outcomes
set correction = null, comment = null, follow_up = null, tool_output = null, metadata = null
where coalesce(correction, comment, follow_up, tool_output, metadata::varchar) is not null
    and coalesce(timestamp, loaded_at) < getvariable('cutoff');

delete from store.repairs where (tenant, interaction_id) in (select (tenant, id) from store.hot_interactions where expired)
