-- Rank each interaction's signals, and keep the best as its reward. `graded_outcomes` holds what tools and follow-ups
-- say, `credited_steps` what episodes do, and `kpi_rewards` what each KPI does.
-- Trust comes first, then the kind of signal, then recency. A KPI is
-- indirect, so it ranks after all feedback, and before a check that passed or a tool that merely ran.
-- In an episode with a score, only a tool's error or a complaint outranks the step's share of that score.
create or replace temp macro calls_in(said) as (
    json_extract_string(said, '$.tool_calls[*].function.name'),
    list_transform(json_extract_string(said, '$.tool_calls[*].function.arguments'), lambda text: json(text))
);

create or replace temp table ranked_signals as
with episode_steps as (
    select (tenant, interaction_id) from credited_steps
),
answered as (
    select
        o.tenant, o.interaction_id, o.correction,
        if(o.episode and (o.tenant, o.interaction_id) in (from episode_steps), null, o.score) as score, o.trusted,
        coalesce(o.timestamp, o.loaded_at) as given_at,
        o.rowid as position,
        coalesce(o.score > 0.5 and o.tool_output is not null and (i.metadata ->> 'passed') = 'true', false) as is_repair,
        if(
            (i.metadata -> 'tool_calls') is null,
            trim(o.correction, E' \t\r\n') = trim(coalesce(i.response, ''), E' \t\r\n'),
            coalesce(try(calls_in(o.correction::json) = calls_in(i.metadata)), false)
        ) as confirms
    from slice_outcomes as o
    inner join slice_interactions as i on i.tenant = o.tenant and i.id = o.interaction_id
),
kpi_verdicts as (
    select
        tenant,
        interaction_id,
        -- Rounded, so that the order of additions cannot make an unchanged log look new.
        round(sum(reward * weight * confidence) / sum(weight * confidence), 4) as reward,
        round(max(confidence), 4) as confidence,
        string_agg(reason, '; ' order by weight * confidence desc, reason) as reason
    from kpi_rewards
    where weight > 0 and confidence >= 0.0001
    group by tenant, interaction_id
),
signals as (
    select
        tenant, interaction_id, if(confirms, 1, 0)::double as reward, 1::double as confidence,
        'correction' as source, 1 as rank, trusted,
        if(confirms, 'the correction repeats the response', 'the response was corrected') as reason, given_at, position
    from answered
    where trim(correction) <> ''
    union all
    select tenant, interaction_id, score, 1, 'score', 2, trusted, 'scored ' || round(score, 3), given_at, position
    from answered
    where score is not null and not is_repair
    union all
    select tenant, interaction_id, score, 1, 'check', 5.5, trusted, 'a later draft passed its check', given_at, position
    from answered
    where score is not null and is_repair
    union all
    select tenant, id, 1, 0.15, 'check', 5.5, false, 'the first draft passed its check', null, null
    from slice_interactions
    where format = 'inbox' and (metadata ->> 'passed') = 'true' and (metadata ->> 'drafts') = '1'
    union all
    select
        tenant, interaction_id, reward, confidence, source,
        case when is_weak then 6 when source = 'tool' then 3 else 4 end, trusted, reason,
        -- Of several tool results the worst counts, however late the others came.
        if(source = 'tool', null, given_at), if(source = 'tool', null, position)
    from graded_outcomes
    where reward < 0.2 or (tenant, interaction_id) not in (from episode_steps)
    union all
    select
        tenant, interaction_id, reward, 1, 'episode', 4.5, trusted,
        'its episode scored ' || round(episode_score, 3) || if(better_id is null, '', ', and others did better here'),
        null, null
    from credited_steps
    union all
    select tenant, interaction_id, reward, confidence, 'kpi', 5, true, reason, null, null
    from kpi_verdicts
)
select
    s.tenant,
    s.interaction_id,
    row_number() over (
        partition by s.tenant, s.interaction_id
        order by s.rank <= 4 and s.trusted desc, s.rank, s.trusted desc, s.given_at desc, s.position desc, s.reward
    ) as place,
    s.reward,
    s.confidence * if(s.trusted, 1, 0.7) as confidence,
    s.source,
    s.trusted,
    s.reason
from signals as s
semi join live_interactions using (tenant, interaction_id);

insert into store.hot_signals by name from ranked_signals;

-- Learning takes them in this order, so that it is the same in every run.
insert into store.hot_rewards by name
select s.* exclude (place)
from ranked_signals as s
join live_interactions using (tenant, interaction_id)
where place = 1
order by position
