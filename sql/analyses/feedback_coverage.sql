-- Where does feedback come from, and where is there none? One row per task and source of reward.
select
    i.task,
    coalesce(r.source, 'none') as source,
    count(*) as interactions,
    round(count(*) / sum(count(*)) over (partition by i.task), 3) as share_of_task,
    round(avg(r.reward), 3) as mean_reward,
    round(avg(r.trusted::int), 3) as share_trusted
from interactions as i
left join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
group by i.task, r.source
order by i.task, interactions desc, source
