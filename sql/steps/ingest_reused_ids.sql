-- Some servers give many responses one id. The first call to arrive keeps it, and each other gets `id~hash`.
-- A call that is already stored keeps the id that it has, whichever file it comes in and wherever it stands there.
create or replace temp table provider_calls as
select
    seq, tenant, id as staged_id, metadata ->> 'response_id' as response_id, file, line, timestamp, query, response,
    user_id, turn, left(md5(concat_ws(chr(31), turn, epoch_us(timestamp), user_id)), 12) as call_key
from staged_interactions
where regexp_replace(id, '~\d+$', '') = (metadata ->> 'response_id');

create or replace temp table provider_ids as
with stored as materialized (
    select
        tenant, id, regexp_replace(id, '~[0-9a-f]{12}$', '') as response_id, format, file, line, timestamp, user_id, turn,
        if(expired, null, query) as query,
        -- Without a response id it was read by an earlier release, which may have read the answer differently.
        if((metadata ->> 'response_id') is null, null, response) as response
    from store.hot_interactions
    where regexp_replace(id, '~[0-9a-f]{12}$', '') in (select response_id from provider_calls)
),
holders as materialized (
    select tenant, id as response_id, format, timestamp, query from stored where id = response_id
    union all
    select aliases.tenant, alias, format, timestamp, query
    from store.hot_aliases as aliases
    join store.hot_interactions as i on i.tenant = aliases.interaction_tenant and i.id = aliases.interaction_id
    where alias in (select response_id from provider_calls)
),
candidates as (
    select c.tenant, c.response_id, c.call_key, s.id, c.turn is distinct from s.turn as differs, c.seq
    from provider_calls as c
    join stored as s
        on s.tenant = c.tenant and s.response_id = c.response_id and s.timestamp is not distinct from c.timestamp
        and coalesce(s.query = c.query, true)
    where s.user_id is not distinct from c.user_id and coalesce(s.response = c.response, true)
    union all
    -- The same line, read with other options.
    select c.tenant, c.response_id, c.call_key, s.id, true, c.seq
    from provider_calls as c
    join stored as s on s.tenant = c.tenant and s.response_id = c.response_id and s.file = c.file and s.line = c.line
    where getvariable('same_table')
    union all
    -- Another product's log of the call has its own clock.
    select c.tenant, c.response_id, c.call_key, c.response_id, true, c.seq
    from provider_calls as c
    join holders as h on h.tenant = c.tenant and h.response_id = c.response_id and h.query = c.query
    where h.format <> getvariable('format') and coalesce(abs(epoch(h.timestamp) - epoch(c.timestamp)) <= 600, true)
),
best_calls as (
    select * from candidates qualify row_number() over (partition by tenant, id order by differs, seq) = 1
),
known as (
    select * from best_calls
    qualify row_number() over (partition by tenant, response_id, call_key order by differs, id) = 1
),
calls as (
    select tenant, response_id, call_key, min(seq) as seq, response_id || '~' || call_key as suffixed
    from provider_calls
    group by all
),
tombstoned as (
    select hash from store.tombstones where kind = 'interaction'
)
select
    calls.tenant, calls.response_id, calls.call_key,
    case
        when known.id is not null then known.id
        when sha256(suffixed) in (from tombstoned) or sha256(calls.tenant || chr(31) || suffixed) in (from tombstoned) then suffixed
        -- Nothing tells which of them was the erased call, so all stay out.
        when sha256(calls.response_id) in (from tombstoned)
            or sha256(calls.tenant || chr(31) || calls.response_id) in (from tombstoned) then calls.response_id
        when (calls.tenant, calls.response_id) in (select tenant, response_id from holders) then suffixed
        when row_number() over (
            partition by calls.tenant, calls.response_id order by known.id is not null, calls.seq
        ) = 1 then calls.response_id
        else suffixed
    end as id
from calls
left join known using (tenant, response_id, call_key);

create or replace temp table renamed as
select seq, tenant, staged_id, id, response_id
from provider_calls
join provider_ids using (tenant, response_id, call_key)
where id <> staged_id;

-- A conversation with no session of its own is named after its first call.
update staged_interactions as staged
set session_id = renamed.id
from renamed
where staged.tenant = renamed.tenant and staged.session_id = renamed.staged_id;

update staged_interactions as staged
set id = renamed.id, aliases = list_filter(aliases, lambda alias: alias <> renamed.response_id)
from renamed
where staged.seq = renamed.seq;

-- Nor is a reused id another name of this call.
update staged_interactions as staged
set aliases = list_filter(aliases, lambda alias: alias <> stored.id)
from store.hot_interactions as stored
where stored.tenant = staged.tenant and stored.id = (staged.metadata ->> 'response_id') and stored.query <> staged.query
    and not stored.expired;
