-- What does each model cost, and what does it give? One row per model and task.
-- Tokens and cost are those that the logs state; the cost of a good answer is taken over calls with both cost and reward.
with calls as (
    select
        i.model,
        i.task,
        r.reward,
        try_cast(coalesce(i.metadata ->> '$.usage.input_tokens', i.metadata ->> '$.usage.prompt_tokens') as bigint)
            as input_tokens,
        try_cast(coalesce(i.metadata ->> '$.usage.output_tokens', i.metadata ->> '$.usage.completion_tokens') as bigint)
            as output_tokens,
        try_cast(i.metadata ->> '$.cost' as double) as cost
    from interactions as i
    left join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
)
select
    model,
    task,
    count(*) as calls,
    round(avg(reward), 3) as mean_reward,
    sum(input_tokens)::bigint as input_tokens,
    sum(output_tokens)::bigint as output_tokens,
    round(sum(cost), 6) as cost,
    round(
        sum(cost) filter (reward is not null) / nullif(count(cost) filter (reward > 0.5), 0), 6
    ) as cost_per_good_answer
from calls
group by model, task
order by calls desc, model, task
