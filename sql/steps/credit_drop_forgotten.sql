-- The lock is released while credit is worked out. What was erased in that time must not come back with the results.
delete from store.credits as c
where not exists (select 1 from store.interactions as i where i.tenant = c.tenant and i.id = c.interaction_id);

delete from store.step_credits as c
where not exists (select 1 from store.interactions as i where i.tenant = c.tenant and i.id = c.interaction_id);

delete from store.kpi_rows
where user_id is not null
    and user_id not in (select user_id from store.interactions where user_id is not null)
    and user_id not in (select user_id from store.kpis where user_id is not null)
