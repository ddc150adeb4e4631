-- Grain: one row per served context, KPI and tenant.
-- @context_id The document chunk, instruction or example.
-- @kpi The KPI's name.
-- @interactions How many credited interactions it was served in.
-- @credit The sum of their credits, each shared equally among its prompt's contexts. Always association.
-- @mean_credit The mean of their whole credits.
-- @effect The observed KPI with the context less that without it, where exploration chose at random; else NULL.
-- @effect_error The standard error of the effect.
-- @evidence causal where there is an effect, which takes 10 interactions each way; else association.
-- @verified True when the KPI passed the permutation test.
-- @tenant The tenant, if there is one.
with credited_interactions as (
    select
        c.tenant, c.kpi, c.credit, f.grain, f.status = 'explained' as verified, r.observed, i.serving,
        json_extract_string(i.contexts, '$[*].id') as served
    from store.credits as c
    inner join store.interactions as i on i.tenant = c.tenant and i.id = c.interaction_id
    left join store.kpi_fits as f on f.kpi = c.kpi
    left join store.kpi_rows as r on r.kpi = c.kpi and r.kpi_row = c.kpi_row
),
shares as (
    select tenant, kpi, verified, credit, credit / len(served) as share, unnest(served) as context_id
    from credited_interactions
),
draws as (
    select
        tenant, kpi, observed,
        unnest(json_extract_string(serving, '$.chances[*].id')) as context_id,
        unnest(json_extract_string(serving, '$.chances[*].chance')::double[]) as chance,
        served
    from credited_interactions
    where grain <> 'system' and (serving ->> 'arm') in ('current', 'canary')
),
weighted_draws as (
    select
        tenant, kpi, context_id, observed,
        coalesce(list_contains(served, context_id), false) as was_served,
        1 / if(was_served, chance, 1 - chance) as weight
    from draws
    where chance > 0 and chance < 1
),
centred_draws as (
    select *, sum(weight * observed) over arm / sum(weight) over arm as mean
    from weighted_draws
    window arm as (partition by tenant, kpi, context_id, was_served)
),
arms as (
    select
        tenant, kpi, context_id, was_served, any_value(mean) as mean,
        sum((weight * (observed - mean)) ** 2) / sum(weight) ** 2 as variance
    from centred_draws
    group by tenant, kpi, context_id, was_served
    having count(*) >= 10
),
effects as (
    select tenant, kpi, context_id, sum(if(was_served, mean, -mean)) as effect, sqrt(sum(variance)) as effect_error
    from arms
    group by tenant, kpi, context_id
    having count(*) = 2
)
select
    context_id, kpi, count(*) as interactions, sum(s.share) as credit, avg(s.credit) as mean_credit,
    e.effect, e.effect_error, if(e.effect is null, 'association', 'causal') as evidence, s.verified,
    nullif(tenant, '') as tenant
from shares as s
left join effects as e using (tenant, kpi, context_id)
group by context_id, kpi, e.effect, e.effect_error, s.verified, tenant
