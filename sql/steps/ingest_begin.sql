-- A batch waits in temporary tables until it has passed its checks. `seq` is a row's place in the batch.
create or replace temp table staged_interactions as
select
    * exclude (format, run_id, loaded_at, rowid, expired), 0::bigint as seq, 1 as occurrence, false as doubtful,
    false as repeat,
    []::varchar[] as aliases, null::json as given_groups,
    null::struct(
        score double, correction varchar, comment varchar, follow_up varchar, tool_output varchar, trusted boolean,
        episode boolean
    ) as feedback
from store.hot_interactions limit 0;

create or replace temp table staged_outcomes as
select * exclude (format, run_id, loaded_at, rowid), 0::bigint as seq, 1 as occurrence, false as doubtful, false as repeat
from store.hot_outcomes limit 0;

create or replace temp table staged_kpis as
select * exclude (format, run_id, loaded_at, rowid), 0::bigint as seq, 1 as occurrence, false as repeat
from store.hot_kpis limit 0;

create or replace temp table staged_documents as
select * exclude (format, run_id, loaded_at), 0::bigint as seq, 1 as occurrence, false as repeat
from store.documents limit 0;

create or replace temp table staged_conversations as select * exclude (rowid) from store.hot_conversations limit 0;

create or replace temp table staged_rejects (file varchar, line bigint, reason varchar, raw varchar);

-- Ids derived from fingerprints are permanent: the definitions below must never change.
create or replace temp macro row_id(id, fingerprint, occurrence) as
    coalesce(id, lower(hex(fingerprint)) || if(occurrence > 1, '-' || occurrence, ''));

-- The name in `store.hot_sightings` of what a file's present bytes gave under other options.
create or replace temp macro earlier_readings(file) as file || chr(31);

create or replace temp macro merged_metadata(extras, metadata) as
    nullif(if(extras is null, json(metadata), json_merge_patch('{}', extras, coalesce(metadata, '{}'))), '{}');

-- What a reader adds for replay does not make a call another call. Ids and erasures derive from the fingerprint.
-- Of a request only the tools and the format count, and in one shape whatever the API.
create or replace temp macro json_part(body, path) as nullif(json_extract(body, path)::varchar, 'null');

create or replace temp macro chat_tool(tool) as if(json_part(tool, 'name') is null, tool::varchar, concat(
    '{"type":"function","function":{"name":', json_part(tool, 'name'),
    ',"description":' || nullif(json_part(tool, 'description'), '""'),
    ',"parameters":' || nullif(coalesce(json_part(tool, 'parameters'), json_part(tool, 'input_schema')), '{}'),
    '}}'
));

create or replace temp macro chat_format(wanted) as if(
    json_part(wanted, 'schema') is null,
    nullif(wanted, '{"type":"text"}'),
    '{"type":"json_schema","json_schema":' || json_merge_patch(wanted, '{"type":null}') || '}'
);

create or replace temp macro tools_and_format(metadata) as '{' || concat_ws(
    ',',
    '"tools":[' || nullif(array_to_string([chat_tool(one) for one in json_extract(metadata, '$.request.tools[*]')], ','), '') || ']',
    '"response_format":' || chat_format(coalesce(json_part(metadata, '$.request.response_format'), json_part(metadata, '$.request.text.format')))
) || '}';

-- A call that has an id is replaced once it is known to have been cut off. One without would become another.
create or replace temp macro identifying(metadata, id) as case
    when (metadata ->> '$.request.api') is null then metadata::varchar
    when id is null then nullif(replace(
        json_merge_patch(
            metadata, '{"response_id":null,"finish_reason":null}', if(tools_and_format(metadata) = '{}', '{"request":null}', '{}')
        ),
        json_part(metadata, 'request'),
        tools_and_format(metadata)
    ), '{}')
    else nullif(json_merge_patch(
        metadata,
        '{"response_id":null}',
        if((metadata ->> 'finish_reason') in ('stop', 'tool_calls'), '{"finish_reason":null}', '{}'),
        if(coalesce(metadata -> '$.request.tools', metadata -> '$.request.response_format') is null, '{"request":null}', '{}')
    ), '{}')::varchar
end;

-- An exported call's history is covered by `turn`, which the removal of injected examples leaves unchanged.
create or replace temp macro interaction_fingerprint(r) as md5_number(concat(
    r.tenant, chr(31), r.micros, chr(31), r.query, chr(31), r.response, chr(31),
    -- The number that tells apart calls with one response id depends on their place in a file.
    if(r.turn is null, r.session_id, regexp_replace(r.session_id, '~\d+$', '')), chr(31),
    r.user_id, chr(31), r.task, chr(31), r.model, chr(31), r.system, chr(31), coalesce(r.turn, r.messages::varchar),
    chr(31), r.contexts, chr(31), if(r.turn is null, r.metadata, identifying(r.metadata, r.id)), chr(31), r.score, chr(31),
    r.correction, chr(31), r.comment, chr(31), r.follow_up, chr(31), r.tool_output, chr(31), r.trusted
));

create or replace temp macro outcome_fingerprint(r) as md5_number(concat(
    r.tenant, chr(31), r.micros, chr(31), r.interaction_id, chr(31), r.metadata, chr(31), r.score, chr(31),
    r.correction, chr(31), r.comment, chr(31), r.follow_up, chr(31), r.tool_output, chr(31), r.trusted
));

create or replace temp macro kpi_fingerprint(r) as md5_number(concat(
    r.tenant, chr(31), r.micros, chr(31), r.name, chr(31), r.value, chr(31), r.session_id, chr(31),
    r.user_id, chr(31), r.metadata
));

create or replace temp macro document_fingerprint(r) as md5_number(concat(
    r.tenant, chr(31), r.micros, chr(31), r.text, chr(31), r.title, chr(31), r.source, chr(31),
    to_json(r.groups), chr(31), r.user_id, chr(31), r.metadata
));

-- A value is plain when normalise.py would leave it as it is. 91 and 123 are the opening brackets.
create or replace temp macro is_plain_name(x) as
    x is null or (
        ascii(x) between 33 and 126 and ascii(x) not in (91, 123) and ascii(right(x, 1)) between 33 and 126
        and not suffix(x, '.0')
    );

create or replace temp macro is_plain_text(x) as
    x is null or (
        ascii(x) not in (91, 123) and (ascii(x) between 33 and 126 or x = '' or regexp_matches(x, '[\pL\pN\pS\pP]'))
    );

create or replace temp macro plain_time(x) as
    case
        when regexp_full_match(x, '20\d\d-\d\d-\d\d(?:[T ][0-2]\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[-+]00(?::00)?)?)?')
            then epoch_us(try_cast(x as timestamp))
        when regexp_full_match(x, '20\d\d-\d\d-\d\d[T ][0-2]\d:\d\d:\d\d(?:\.\d{1,6})?[-+][01]\d:\d\d')
            then epoch_us(try_cast(x as timestamptz))
        when regexp_full_match(x, '1\d{9}') then x::bigint * 1000000
        when regexp_full_match(x, '1\d{12}') then x::bigint * 1000
    end;

-- A long request's messages are not copied.
create or replace temp macro revision(content) as json_merge_patch(
    '{}', content,
    '{"fingerprint":null,"seq":null,"occurrence":null,"doubtful":null,"repeat":null,"turn":null,"follows":null}',
    '{"given_groups":null,"conversation":null,"last_message":null,"depth":null,"spans":null,"rowid":null,"expired":null}',
    if((content ->> 'conversation') is null, '{}', '{"messages":null}')
);
