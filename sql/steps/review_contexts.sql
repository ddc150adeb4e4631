-- Grain: one row per context that passes the filters; one that is NULL passes all. Needs the table `times_served`.
with measured as (
    select context_id, count(*) as trials, count(*) filter (utility > 0) as helped, count(*) filter (utility < 0) as harmed
    from main.utilities
    where scorer <> 'retrial'
    group by context_id
),
described as (
    select
        c.*,
        case
            when coalesce(c.user_id, c.session_id) is not null then 'private'
            when c.groups is not null then 'groups'
            else 'shared'
        end as scope,
        coalesce(m.trials, 0) + coalesce((unseen ->> 'tried')::integer, 0) as trials,
        coalesce(m.helped, 0) + coalesce((unseen ->> 'helped')::integer, 0) as helped,
        coalesce(m.harmed, 0) + coalesce((unseen ->> 'harmed')::integer, 0) as harmed,
        coalesce(t.times, 0) as served
    from (select *, case when kind = 'instruction' then details -> 'unseen' end as unseen from current_contexts) as c
    left join measured as m on m.context_id = c.id
    left join times_served as t on t.context_id = c.id
)
select * exclude (unseen)
from described
where ($id is null or id = $id)
    and ($kinds is null or list_contains($kinds, kind))
    and ($statuses is null or list_contains($statuses, status))
    and ($task is null or task = $task)
    and ($tenant is null or tenant = $tenant)
    and ($scope is null or scope = $scope)
    and ($search is null or id = $search or contains(lower(concat_ws(' ', text, response, tool_calls)), lower($search)))
    and case $utility
        when 'helps' then helped > harmed when 'harms' then helped < harmed when 'unmeasured' then trials = 0 else true
    end
    and case $served when 'never' then served = 0 when 'some' then served > 0 when 'often' then served >= 100 else true end
    and case $queue
        when 'waiting' then waits
        when 'private' then scope = 'private' and kind = 'example' and status = 'active' and review is null
        else true
    end
