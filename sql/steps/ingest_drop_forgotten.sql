-- Leave out what `afterword forget` erased, in one tenant or in all, and the feedback on it.
create or replace temp macro has_tombstone(what, name) as
    coalesce(sha256(name) in (select hash from store.tombstones where kind = what), false);

create or replace temp macro is_forgotten(what, tenant, id) as
    has_tombstone(what, id) or has_tombstone(what, tenant || chr(31) || id);

create or replace temp table forgotten as
select seq, tenant, response_id, list_append(aliases, row_id(id, fingerprint, occurrence)) as names
from staged_interactions
where is_forgotten('user', tenant, user_id) or is_forgotten('interaction', tenant, row_id(id, fingerprint, occurrence))
    or (user_id is null and is_forgotten('session', tenant, session_id))
    -- It may have been erased while the tenant in its metadata was not read.
    or (metadata ilike '%tenant%' and has_tombstone('interaction', chr(31) || row_id(id, fingerprint, occurrence)))
    or seq in (
        select seq from (select seq, tenant, unnest(aliases) as alias from staged_interactions)
        where is_forgotten('interaction', tenant, alias)
    );

-- Feedback on a forgotten user's later interactions may come in a batch of its own.
insert into store.tombstones (kind, hash)
select 'interaction', sha256(tenant || chr(31) || unnest(names)) from forgotten
union
select 'response', sha256(response_id) from forgotten where response_id is not null
except
select kind, hash from store.tombstones;

delete from staged_interactions where seq in (select seq from forgotten);
delete from staged_outcomes
where is_forgotten('interaction', tenant, interaction_id) or is_forgotten('user', tenant, user_id) or (
    -- It may be about the erased call, unless a provider's id is an app's own too.
    has_tombstone('response', interaction_id) and interaction_id not in (
        select id from store.hot_interactions union all select row_id(id, fingerprint, occurrence) from staged_interactions
    )
) or (
    tenant = '' and has_tombstone('stray', interaction_id) and interaction_id not in (
        select id from store.hot_interactions where tenant = ''
        union all
        select row_id(id, fingerprint, occurrence) from staged_interactions where tenant = ''
    )
);
delete from staged_kpis
where is_forgotten('user', tenant, user_id) or (user_id is null and is_forgotten('session', tenant, session_id));
delete from staged_documents
where is_forgotten('user', tenant, user_id) or is_forgotten('document', tenant, row_id(id, fingerprint, occurrence))
    or has_tombstone('text', concat(tenant, chr(31), user_id, chr(31), text));

-- An erased query may come back as the follow-up to the turn before it.
update staged_outcomes set follow_up = null where has_tombstone('follow-up', interaction_id || chr(31) || follow_up);
update staged_interactions set feedback = struct_update(feedback, follow_up := null::varchar)
where has_tombstone('follow-up', row_id(id, fingerprint, occurrence) || chr(31) || feedback.follow_up);
