-- Grain: one row. True when nothing that rewards rest on was loaded after credit was last worked out.
select coalesce(
    (select max(started_at) from store.credit_runs) >= greatest(
        (select max(loaded_at) from store.interactions),
        (select max(loaded_at) from store.outcomes),
        (select max(loaded_at) from store.kpis)
    ),
    false
) as up_to_date
