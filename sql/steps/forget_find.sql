-- Work out what goes with the variable `ids`, of the given `kind`, in `tenant` or, if that is NULL, in every tenant.
create or replace temp macro is_named(what, its_tenant, name) as coalesce(
    what = getvariable('kind') and its_tenant = coalesce(getvariable('tenant'), its_tenant)
        and list_contains(getvariable('ids'), name),
    false
);

-- A session is a user's own if no other user appears in it.
create or replace temp table gone_sessions as
select tenant, session_id
from (
    select tenant, session_id, user_id from store.interactions
    union all
    select tenant, session_id, user_id from store.kpis
)
where session_id is not null and user_id is not null
group by tenant, session_id
having bool_and(is_named('user', tenant, user_id));

create or replace temp table gone_interactions as
select tenant, id, query, response, session_id, user_id, messages, system, conversation, last_message, response_id, file, format
from store.interactions
where is_named('user', tenant, user_id) or is_named('interaction', tenant, id)
    or (is_named('interaction', tenant, response_id) and (tenant, response_id) in (
        select tenant, response_id from store.interactions where response_id is not null group by all having count(*) = 1
    ))
    or (user_id is null and session_id is not null and (tenant, session_id) in (from gone_sessions))
    or (tenant, id) in (
        select interaction_tenant, interaction_id from store.aliases where is_named('interaction', tenant, alias)
    );

create or replace temp table gone_documents as
select tenant, id, text, user_id, file, format
from store.documents
where is_named('user', tenant, user_id) or is_named('document', tenant, id);

create or replace temp table gone_wordings as
select tenant, id, text from gone_documents
union
select tenant, id, content ->> 'text'
from store.revisions
where kind = 'documents' and (is_named('document', tenant, id) or is_named('user', tenant, content ->> 'user_id'));

-- Grain: one row per name that is erased. A NULL tenant stands for all.
create or replace temp table gone as
select getvariable('kind') as kind, getvariable('tenant')::varchar as tenant, unnest(getvariable('ids')) as id
union select 'interaction', tenant, id from gone_interactions
union select 'session', tenant, session_id from gone_sessions
union select 'document', tenant, id from gone_documents
union
select 'interaction', aliases.tenant, alias
from store.aliases
semi join gone_interactions as i on i.tenant = interaction_tenant and i.id = interaction_id;

create or replace temp macro is_gone(what, its_tenant, name) as name is not null and (
    (what, its_tenant, name) in (select kind, tenant, id from gone where tenant is not null)
    or (what, name) in (select kind, id from gone where tenant is null)
);

-- Feedback that left out its tenant is joined to no interaction, but it still holds the user's words.
create or replace temp table gone_outcomes as
select rowid as outcome_row, * exclude (rowid)
from store.outcomes
where is_gone('interaction', tenant, interaction_id) or is_named('user', tenant, user_id) or (
    suffix(interaction_id, '~ambiguous') and given_id in (select response_id from gone_interactions)
) or (
    tenant = '' and interaction_id in (select id from gone_interactions)
    and interaction_id not in (select id from store.interactions where tenant = '')
);

-- Grain: one row per interaction that stays but loses feedback, with the answers that it still has.
create or replace temp table reviewed as
select i.tenant, i.id, bool_or(coalesce(g.correction, g.comment, g.follow_up, g.tool_output) is not null) as had_words,
    bool_or(g.correction is not null) as was_corrected,
    list(distinct o.correction) || [any_value(i.response)] as answers
from store.interactions as i
join gone_outcomes as g on g.tenant = i.tenant and g.interaction_id = i.id
left join (from store.outcomes where rowid not in (select outcome_row from gone_outcomes)) as o
    on o.tenant = i.tenant and o.interaction_id = i.id
where not is_gone('interaction', i.tenant, i.id)
group by i.tenant, i.id;

create or replace temp table gone_kpis as
select rowid as kpi_row, file, format
from store.kpis
where is_gone('user', tenant, user_id) or is_gone('session', tenant, session_id);

-- The writer of a cluster's instructions may have been shown any of its failures.
create or replace temp table gone_clusters as
select distinct tenant, id
from (select tenant, id, unnest(interactions) as interaction_id from store.failure_clusters)
where is_gone('interaction', tenant, interaction_id)
    or (tenant, interaction_id) in (select tenant, id from reviewed where had_words);

-- Grain: one row per erased query and each answer that an interaction which stays has to the same query.
create or replace temp table repeated as
select distinct i.tenant, i.query, unnest([i.response, o.correction]) as answer
from store.interactions as i
left join (from store.outcomes where rowid not in (select outcome_row from gone_outcomes)) as o
    on o.tenant = i.tenant and o.interaction_id = i.id
where i.query in (select query from gone_interactions) and not is_gone('interaction', i.tenant, i.id);

-- The other turns of a conversation, which may quote an erased one in their history or as their follow-up.
create or replace temp table other_turns as
select kept.rowid as interaction_row, kept.tenant, kept.id, erased.query, erased.response
from store.interactions as kept
join gone_interactions as erased
    on erased.tenant = kept.tenant
    and coalesce('s' || erased.session_id, 'u' || erased.user_id, '')
        = coalesce('s' || kept.session_id, 'u' || kept.user_id, '')
where not is_gone('interaction', kept.tenant, kept.id);

create or replace temp table quoting_outcomes as
select o.rowid as outcome_row, o.tenant, o.interaction_id
from store.outcomes as o
semi join other_turns as t on t.tenant = o.tenant and t.id = o.interaction_id and t.query = o.follow_up;

-- What was said by the erased alone, and is long enough to be recognised inside another text.
create or replace temp table gone_texts as
select text
from (
    select unnest([query, response]) as text from gone_interactions
    union select unnest([correction, comment, follow_up, tool_output]) from gone_outcomes
    union select text from gone_wordings
)
where length(trim(text)) >= 12
except
select unnest([query, response]) from store.interactions where not is_gone('interaction', tenant, id)
except
select correction from store.outcomes where rowid not in (select outcome_row from gone_outcomes);
