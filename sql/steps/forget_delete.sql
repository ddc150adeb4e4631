-- Delete what forget_find.sql found, once it is recalled, and the contexts in the frame `gone_contexts`.
update store.hot_outcomes set follow_up = null where rowid in (select outcome_row from quoting_outcomes);
delete from store.hot_outcomes where rowid in (select outcome_row from gone_outcomes);
delete from store.hot_kpis where rowid in (select kpi_row from gone_kpis);
delete from store.hot_interactions where is_gone('interaction', tenant, id);
delete from store.documents where is_gone('document', tenant, id);
delete from store.hot_aliases where is_gone('interaction', interaction_tenant, interaction_id);
delete from store.bookmarks where file in (select file from gone_documents where format not in ('native', 'inbox'));

delete from store.revisions
where is_gone('user', tenant, content ->> 'user_id') or is_gone('session', tenant, content ->> 'session_id')
    or (kind = 'outcomes' and is_gone('user', tenant, store.user_in(json_extract(content, 'metadata'))))
    or (kind = 'interactions' and is_gone('interaction', tenant, id))
    or (kind = 'documents' and is_gone('document', tenant, id))
    or (kind = 'outcomes' and is_gone('interaction', tenant, content ->> 'interaction_id'))
    or (kind = 'outcomes' and (tenant, id) in (select tenant, id from gone_outcomes where id is not null))
    or exists (from gone_texts where contains(content::varchar, trim(to_json(text)::varchar, '"')));

delete from store.hot_kpi_rows where is_gone('user', tenant, user_id) or is_gone('session', tenant, session_id);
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

-- The steps that were blamed by contrast with an erased one are credited again.
insert into store.changes (tenant, key, reach)
select tenant, md5_number_lower(interaction_id), 1 from store.hot_step_credits where is_gone('interaction', tenant, better_id);
update store.hot_step_credits set better_id = null, failed_path = null, successful_path = null
where is_gone('interaction', tenant, better_id);

-- The next run works out these interactions' rewards from the feedback that is left.
delete from store.hot_step_credits where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.hot_signals where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.hot_rewards where (tenant, interaction_id) in (select tenant, id from reviewed);
delete from store.repairs where (tenant, interaction_id) in (select tenant, id from reviewed where had_words);
delete from store.credit_runs where exists (from reviewed);

update store.hot_interactions as i set contexts = kept.passages from kept_passages as kept where i.rowid = kept.interaction_row;

delete from store.kpi_models
where turns is null or list_has_any(turns, (select list(store.key_of(tenant, id)) from gone_interactions));

update store.rejects set raw = '', reason = 'it names something that was forgotten, so its text is not kept'
where exists (from gone_texts where contains(raw, text));
