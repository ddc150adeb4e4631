-- Grain: one row per context that the frame `new_records` adds or changes, or that retires because it is absent.
-- A rejection or a supersession stands, even one made while the run was working.
create or replace temporary table catalogue_changes as
with listed as (
    select new_records.*, kept.status as status_before
    from new_records
    left join store.contexts as kept using (tenant, id)
    where coalesce(kept.status, '') not in ('rejected', 'superseded')
),
absent as (
    select
        kept.* exclude (run_id, created_at, review)
        replace ('retired' as status, 'no rated interaction stands behind it in this form any longer' as reason),
        kept.status as status_before
    from store.contexts as kept
    anti join new_records using (tenant, id)
    where $whole_pool and kept.kind = 'example' and kept.status in ('active', 'pending')
        and kept.id not in (select context_id from store.holds where interaction_id is null)
)
select * from listed
union all by name
select * from absent
