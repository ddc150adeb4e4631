-- Grain: one row, with how much of the log there is and how much of it can be learned from.
select
    (select count(*) from store.interactions) as interactions,
    (select count(*) from store.rewards) as rewarded,
    (select count(*) from store.rewards where not trusted) as untrusted,
    (select count(*) from store.rejects) as rejects,
    (select max(timestamp) from store.interactions) as newest,
    (
        select count(*) from store.outcomes as o
        anti join store.interactions as i on i.tenant = o.tenant and i.id = o.interaction_id
    ) as unmatched
