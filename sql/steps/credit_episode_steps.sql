-- Grain: one row per step of an episode that has a score and several steps, oldest first.
-- A step takes the first trusted score at or after it in its session, else the first other one, else that of the frame
-- `kpi_scores`, which counts only where the session called a tool.
with episode_scores as (
    select tenant, interaction_id as id, score, trusted
    from slice_outcomes
    where episode and score is not null
    qualify row_number() over (
        partition by tenant, interaction_id order by trusted desc, coalesce(timestamp, loaded_at) desc, rowid desc
    ) = 1
),
scored_sessions as (
    select tenant, session_id from slice_interactions semi join episode_scores using (tenant, id)
    union
    select tenant, session_id
    from slice_interactions semi join kpi_scores using (tenant, session_id)
    where (metadata -> 'tool_calls') is not null
),
placed_steps as (
    select
        i.tenant, i.id, i.rowid as position, coalesce(i.timestamp, i.loaded_at) as time, i.session_id,
        coalesce(
            first_value(if(e.trusted, {'id': e.id, 'score': e.score, 'trusted': true}, null) ignore nulls) over ahead,
            first_value(if(e.trusted = false, {'id': e.id, 'score': e.score, 'trusted': false}, null) ignore nulls) over ahead,
            if(k.score is null, null, {'id': '', 'score': k.score, 'trusted': true})
        ) as outcome
    from slice_interactions as i
    semi join scored_sessions using (tenant, session_id)
    left join episode_scores as e using (tenant, id)
    left join kpi_scores as k using (tenant, session_id)
    window ahead as (
        partition by i.tenant, i.session_id order by i.timestamp, i.rowid rows between current row and unbounded following
    )
),
episode_steps as (
    select *, dense_rank() over (order by tenant, session_id, outcome.id) as episode
    from placed_steps
    where outcome is not null
    qualify count(*) over (partition by tenant, session_id, outcome.id) > 1
)
select
    i.tenant, i.id, i.query, i.response, i.task, i.system, i.messages, i.conversation, i.last_message, i.metadata,
    s.episode, s.outcome.score as score, s.outcome.trusted as trusted
from episode_steps as s
inner join slice_interactions as i using (tenant, id)
where not i.expired
order by s.time, s.position
