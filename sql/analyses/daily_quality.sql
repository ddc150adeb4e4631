-- Is quality rising or falling? One row per task and UTC day. An unknown reward is left out, not counted as zero.
with task_days as (
    select
        i.task,
        cast(i.timestamp at time zone 'UTC' as date) as day,
        count(*) as interactions,
        count(r.reward) as rewarded,
        sum(r.reward) as total_reward
    from interactions as i
    left join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
    where i.timestamp is not null
    group by i.task, day
)
select
    task,
    day,
    interactions,
    rewarded,
    round(total_reward / nullif(rewarded, 0), 3) as mean_reward,
    round(sum(total_reward) over week / nullif(sum(rewarded) over week, 0), 3) as mean_reward_7_days
from task_days
window week as (partition by task order by day range between interval 6 days preceding and current row)
order by task, day
