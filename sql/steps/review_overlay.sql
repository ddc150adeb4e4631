-- The warehouse as it will be once the decisions in the frames `new_*` are stored. Review reads these views.
create temp view current_decisions as
with every_row as (
    select * exclude (run_id), false as waiting from store.decisions
    union all by name
    select *, true as waiting from new_decisions
)
select *, id in (select undoes from every_row where undoes is not null and error is null) as undone from every_row;

create temp view current_earlier_states as
from store.earlier_states union all by name from new_earlier_states;

-- `waits` is for a person. A run that was under way may have set an approved context back to pending.
create temp view current_contexts as
with latest as (
    select context_id, max(place) as place, arg_max(text, place) as text, arg_max(response, place) as response,
        arg_max(queries, place) as queries
    from new_states
    group by context_id
),
every_context as (
    from store.contexts
    union all by name
    select * from new_contexts where id not in (select id from store.contexts where id in (select id from new_contexts))
)
select
    c.* replace (
        coalesce(s.status, c.status) as status,
        if(s.status is null, c.reason, s.reason) as reason,
        if(s.status is null, c.review, s.review) as review,
        coalesce(s.authored, c.authored) as authored,
        coalesce(latest.text, c.text) as text,
        coalesce(latest.response, c.response) as response,
        case
            when latest.queries is null then c.details
            else json_merge_patch(c.details, json_object('queries', latest.queries))
        end as details
    ),
    coalesce(
        s.status = 'pending',
        c.status = 'pending'
            and (c.review is null or c.id in (select context_id from store.holds where interaction_id is null))
    ) as waits
from every_context as c
left join latest on latest.context_id = c.id
left join new_states as s on s.place = latest.place;

create temp view open_gaps as
select id from (select distinct gap_id as id from store.gap_queries) as g
where not exists (from current_decisions where waiting and action = 'answered' and not undone and prefix(target, g.id))
