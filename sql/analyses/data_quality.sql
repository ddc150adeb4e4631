-- What is wrong with the data? One row per problem and place, largest first.
with problems as (
    -- Values and numbers are taken out of the reasons, so that like faults fall together.
    select 'rejected: ' || regexp_replace(reason, ' is (?:''.*''|-?[\d.]+),| \(.*\)', ' …', 'g') as problem,
        file as place, count(*) as rows
    from rejects
    group by problem, place
    union all
    select 'feedback without its interaction', o.file, count(*)
    from outcomes as o
    anti join interactions as i on i.id = o.interaction_id and i.tenant is not distinct from o.tenant
    group by o.file
    union all
    select 'interaction without a timestamp', file, count(*) from interactions where timestamp is null group by file
    union all
    select 'replaced by a later version', kind, count(*) from revisions group by kind
    union all
    select distinct 'failed the check ' || name, file, null from checks where not passed
    union all
    select 'source is ' || status, name, null from sources where status <> 'fresh'
)
select problem, place, rows
from problems
order by rows desc nulls first, problem, place
