-- Grain: one row per name of something that forget_delete.sql may change, with its tenant or '' for all.
select coalesce(tenant, ''), if(kind = 'interaction', id, kind || ':' || id) from gone where kind <> 'document'
union select tenant, interaction_id from gone_outcomes
union select tenant, interaction_id from quoting_outcomes
union
select tenant, id from store.interactions
where rowid in (select interaction_row from kept_passages union all select "row" from changed_histories)
