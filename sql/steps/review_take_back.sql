-- Delete the correction or the gap's answer that the decision in the variable `undone` sent through the inbox.
create or replace temp table taken_back as
select o.rowid as outcome_row
from store.hot_outcomes as o
join store.decisions as d using (tenant, interaction_id)
where d.id = getvariable('undone') and o.format = 'inbox' and o.trusted and o.correction is not null
    and o.timestamp between d.decided_at and d.decided_at + to_seconds(getvariable('sent_within'))
order by o.timestamp
limit 1;

delete from store.hot_outcomes where rowid in (from taken_back);
-- The next run then works the rewards out again.
delete from store.credit_runs where exists (from taken_back);

delete from store.documents
where (tenant, id) in (select tenant, target from store.decisions where id = getvariable('undone') and action = 'answered')
