-- Grain: one row per interaction in `named` with a known good or bad response, oldest first; at most $limit of them.
with latest_corrections as (
    select
        tenant, interaction_id, correction, trusted, coalesce(timestamp, loaded_at) as written_at,
        user_id, user_id is not null and not vouched as attributed
    from slice_outcomes
    where trim(correction) <> ''
    qualify row_number() over (
        partition by tenant, interaction_id order by trusted desc, written_at desc, rowid desc
    ) = 1
),
complaints as (
    select
        tenant,
        interaction_id,
        arg_max(coalesce(comment, tool_output, follow_up), (trusted, comment is not null, rowid)) as complaint,
        bool_or(trusted) filter (coalesce(comment, tool_output, follow_up) is not null) as trusted,
        arg_max(tool_output, rowid) as tool_output,
        list(tool_output order by rowid) filter (tool_output is not null) as tool_outputs
    from slice_outcomes
    group by tenant, interaction_id
),
judged_interactions as (
    select
        i.tenant, i.id, i.query, i.task, i.user_id, i.session_id, i.system, i.messages, i.metadata, i.public,
        i.conversation, i.last_message,
        i.rowid as position,
        [if(json_type(x) = 'VARCHAR', x ->> '$', x ->> 'id') for x in json_extract(i.contexts, '$[*]')] as served,
        -- Serving records only the ids of its contexts.
        if(i.format = 'inbox', null, i.contexts::varchar) as contexts,
        w.tool_outputs,
        try_cast(i.serving -> 'groups' as varchar[]) as groups,
        try_cast(i.serving -> 'visible_to' as varchar[]) as visible_to,
        c.correction is not null as corrected,
        coalesce(c.attributed, false) as attributed,
        coalesce(not c.trusted and c.user_id <> i.user_id, false) as suspect,
        list_contains(
            $cut_short, lower(coalesce(i.metadata ->> 'finish_reason', i.metadata ->> 'stop_reason', ''))
        ) as cut_short,
        trim(i.response) <> '' or (i.metadata -> 'tool_calls') is not null as acted,
        coalesce(c.correction, if(r.reward > 0.5 and acted and not cut_short, coalesce(i.response, ''), p.answer)) as good,
        if(r.reward < 0.5 and acted, coalesce(i.response, ''), null) as bad,
        r.reward > 0.5 and not corrected as praised,
        praised and r.source = 'check' and r.trusted as proven,
        e.episode_score, e.failed_path, e.successful_path,
        if(b.id is null, null, {'text': b.response, 'metadata': b.metadata::varchar}) as better,
        if(corrected, 1.0, 2 * abs(r.reward - 0.5) * r.confidence) as weight,
        coalesce(c.trusted, r.trusted) as trusted,
        epoch(coalesce(c.written_at, i.timestamp, i.loaded_at)) as time,
        -- An untrusted remark must not borrow the standing of a trusted verdict.
        -- What a user said next is no reason why an episode failed.
        if(
            r.reward < 0.5 and r.source <> 'episode' and w.trusted >= coalesce(c.trusted, r.trusted),
            if(r.source = 'tool', w.tool_output, w.complaint),
            null
        ) as complaint
    from slice_interactions as i
    inner join slice_rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
    left join latest_corrections as c
        on c.tenant = i.tenant and c.interaction_id = i.id and (r.reward < 0.5 or r.source = 'correction')
    left join complaints as w on w.tenant = i.tenant and w.interaction_id = i.id
    left join store.repairs as p on p.tenant = i.tenant and p.interaction_id = i.id and r.reward < 0.5
    left join slice_step_credits as e on e.tenant = i.tenant and e.interaction_id = i.id
    left join slice_interactions as b on b.tenant = e.tenant and b.id = e.better_id and r.reward < 0.5
    where trim(i.query) <> '' and (i.tenant, i.id) in (select (tenant, id) from named)
),
kept_interactions as (
    select *
    from judged_interactions
    where coalesce(good, bad) is not null and weight > 0
    order by corrected and trusted desc, time desc, position desc
    limit $limit
)
select
    tenant, id, query, good, bad, weight, corrected, trusted, task, user_id, session_id, time,
    system, messages, metadata, complaint, served, groups, visible_to, contexts, tool_outputs, public, attributed, suspect,
    conversation, last_message, praised, proven, episode_score, better, failed_path, successful_path
from kept_interactions
order by time, position
