-- Leave out what `afterword forget` erased, and the feedback on it.
create or replace temp macro is_forgotten(what, id) as
    coalesce(sha256(id) in (select hash from store.tombstones where kind = what), false);

create or replace temp table forgotten as
select seq, list_append(aliases, row_id(id, fingerprint, occurrence)) as names
from staged_interactions
where is_forgotten('user', user_id) or is_forgotten('interaction', row_id(id, fingerprint, occurrence))
    or seq in (
        select seq from (select seq, unnest(aliases) as alias from staged_interactions)
        where is_forgotten('interaction', alias)
    );

delete from staged_interactions where seq in (select seq from forgotten);
delete from staged_outcomes
where is_forgotten('interaction', interaction_id) or interaction_id in (select unnest(names) from forgotten);
delete from staged_kpis where is_forgotten('user', user_id);
delete from staged_documents
where is_forgotten('user', user_id) or is_forgotten('document', row_id(id, fingerprint, occurrence));
