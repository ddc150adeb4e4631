-- Delete what forget_find.sql found, and the contexts in the frame `gone_contexts`.
update store.outcomes set follow_up = null where rowid in (select outcome_row from quoting_outcomes);
delete from store.outcomes where rowid in (select outcome_row from gone_outcomes);
delete from store.kpis where rowid in (select kpi_row from gone_kpis);
delete from store.interactions where is_gone('interaction', tenant, id);
delete from store.documents where is_gone('document', tenant, id);
delete from store.aliases where is_gone('interaction', interaction_tenant, interaction_id);
delete from store.bookmarks where file in (select file from gone_documents where format not in ('native', 'inbox'));

delete from store.revisions
where is_gone('user', tenant, content ->> 'user_id') or is_gone('session', tenant, content ->> 'session_id')
    or (kind = 'outcomes' and is_gone('user', tenant, store.user_in(json_extract(content, 'metadata'))))
    or (kind = 'interactions' and is_gone('interaction', tenant, id))
    or (kind = 'documents' and is_gone('document', tenant, id))
    or (kind = 'outcomes' and is_gone('interaction', tenant, content ->> 'interaction_id'))
    or (kind = 'outcomes' and (tenant, id) in (select tenant, id from gone_outcomes where id is not null))
    or exists (from gone_texts where contains(content::varchar, trim(to_json(text)::varchar, '"')));

delete from store.kpi_rows where is_gone('user', tenant, user_id) or is_gone('session', tenant, session_id);
delete from store.learned_sessions
where is_gone(if(prefix(session, 's:'), 'session', 'interaction'), tenant, session[3:]);

-- Without its row, a cluster's remaining failures are worked on again by the next run. That would undo a rejection.
create or replace temp table settled_clusters as
select c.tenant, c.id,
    list(distinct interaction_id) filter (not is_gone('interaction', c.tenant, interaction_id)) as remaining
from (select *, unnest(interactions) as interaction_id from store.failure_clusters) as c
where outcome = 'accepted' and (instruction_id is null or instruction_id in (
    select id from store.contexts where review = 'rejected' union select context_id from store.holds
))
group by all;

update store.failure_clusters as c
set interactions = coalesce(s.remaining, []),
    instruction_id = if(instruction_id in (select id from gone_contexts), null, instruction_id)
from settled_clusters as s where s.tenant = c.tenant and s.id = c.id;
delete from store.failure_clusters
where ((tenant, id) in (from gone_clusters) or instruction_id in (select id from gone_contexts))
    and (tenant, id) not in (select tenant, id from settled_clusters);
delete from store.contexts where id in (select id from gone_contexts);
update store.versions set inputs = '' where exists (from gone_interactions) or exists (from gone_contexts)
    or exists (from reviewed);

-- The next run works out these interactions' rewards from the feedback that is left.
delete from store.step_credits where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.signals where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.rewards where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.repairs where (tenant, interaction_id) in (select tenant, id from reviewed where had_words);
delete from store.credit_runs where exists (from reviewed);

-- An app may have logged the passages that it retrieved.
create or replace temp table logged_passages as
select rowid as interaction_row, tenant, unnest(from_json(contexts, '["JSON"]'), max_depth := 1) as passage,
    generate_subscripts(from_json(contexts, '["JSON"]'), 1) as place
from store.interactions
where json_type(contexts) = 'ARRAY' and exists (from gone_wordings);

update store.interactions set contexts = kept.passages
from (
    select interaction_row, to_json(coalesce(list(passage order by place) filter (not is_erased), [])) as passages
    from (
        select *, exists (
            from gone_wordings as d
            where d.tenant in ('', p.tenant) and (
                d.id in json_extract_string(passage, ['$', '$.id', '$.source', '$.document_id', '$.metadata.source'])
                or (length(words) >= 20 and contains(d.text, words))
            )
        ) as is_erased
        from (
            select *, coalesce(
                passage ->> 'text', passage ->> 'content', passage ->> 'page_content', passage ->> '$'
            ) as words
            from logged_passages
        ) as p
    )
    group by interaction_row
    having bool_or(is_erased)
) as kept
where interactions.rowid = kept.interaction_row;

update store.rejects set raw = '', reason = 'it names something that was forgotten, so its text is not kept'
where exists (from gone_texts where contains(raw, text));
