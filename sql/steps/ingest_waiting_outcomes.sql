-- Of the outcomes just loaded that join no interaction: how many name one that the warehouse does not have yet, how many
-- an id that another tenant has, and how many a response id that several calls have.
select count(*) filter (cause = 'waiting'), count(*) filter (cause = 'elsewhere'), count(*) filter (cause = 'ambiguous')
from (
    select case
        when suffix(o.interaction_id, '~ambiguous') then 'ambiguous'
        when o.interaction_id in (select id from store.interactions) then 'elsewhere'
        else 'waiting'
    end as cause
    from store.hot_outcomes as o
    anti join store.hot_interactions as i on i.tenant = o.tenant and i.id = o.interaction_id
    where o.run_id = getvariable('run_id') and o.fingerprint in (select fingerprint from staged_outcomes where seq >= 0)
)
