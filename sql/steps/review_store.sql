-- Store the one decision in the frames `new_*`. The contexts that it wrote are in store.contexts already.
insert into store.decisions by name select *, getvariable('run_id') as run_id from new_decisions;
insert into store.earlier_states by name from new_earlier_states;

insert into store.context_history (tenant, context_id, status, reason, run_id)
select c.tenant, c.id, s.status, s.reason, getvariable('run_id')
from new_states as s
join store.contexts as c on c.id = s.context_id
where c.status <> s.status;

update store.contexts as c
set status = s.status, reason = s.reason, review = s.review, authored = s.authored,
    text = coalesce(s.text, c.text), response = coalesce(s.response, c.response),
    details = if(s.queries is null, c.details, json_merge_patch(c.details, json_object('queries', s.queries)))
from new_states as s
where c.id = s.context_id;

-- A rejection leaves the interactions behind a held context out of learning.
create or replace temp table released as
select h.rowid as hold_row, s.decision_id, h.*
from store.holds as h
join new_states as s using (context_id)
where (h.interaction_id is null or s.review <> 'rejected')
    and s.decision_id in (select id from new_decisions where undoes is null);

insert into store.released_holds by name select * exclude (hold_row) from released;
delete from store.holds where rowid in (select hold_row from released);

insert into store.holds by name
select * exclude (decision_id) from store.released_holds where decision_id in (select undoes from new_decisions);

delete from store.gap_queries
where exists (from new_decisions where action = 'answered' and prefix(target, gap_id))
