-- Which contexts earn their tokens? One row per active context, by measured utility per 100 tokens.
-- Each scorer has its own unit, so a context has a row for each one that measured it. Tokens are characters over four.
with measured as (
    select context_id, scorer, count(*) as measurements, avg(utility) as utility
    from utilities
    group by context_id, scorer
),
served as (
    select context_id, count(*) as times_served from exposures group by context_id
)
select
    c.id as context_id,
    c.kind,
    c.text,
    ceil(length(concat(c.text, c.response)) / 4)::int as tokens,
    coalesce(s.times_served, 0) as times_served,
    tokens * coalesce(s.times_served, 0) as tokens_spent,
    m.scorer,
    coalesce(m.measurements, 0) as measurements,
    round(100 * m.utility / tokens, 4) as utility_per_100_tokens
from contexts as c
left join measured as m on m.context_id = c.id
left join served as s on s.context_id = c.id
where c.status = 'active'
order by m.scorer nulls last, utility_per_100_tokens desc, tokens_spent desc, context_id
