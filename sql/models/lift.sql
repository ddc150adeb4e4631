-- Grain: one row per randomised comparison with rewards on both sides: a version against the control group, a canary
-- against its baseline, or a context against the prompts that exploration left it out of.
-- Every user counts once, however much they ask. An interaction with no user counts by its session, else alone.
-- @subject version, canary or context.
-- @id The version or the context.
-- @against no context, the baseline version, or left out.
-- @lift mean_reward less mean_reward_against. It is causal, for the interactions that got a reward.
-- @low The lower end of the 95% interval; NULL with fewer than 5 users on a side.
-- @high The upper end.
-- @standard_error Of the lift, clustered by user.
-- @mean_reward With the version or the context, weighted by the inverse of its probability.
-- @mean_reward_against Without it, likewise.
-- @users How many users had it.
-- @users_against How many users did not.
-- @interactions The rewarded interactions on both sides.
-- @trial Tells apart the canaries of one version; NULL for the other subjects.
with rewarded_interactions as (
    select
        [i.tenant, coalesce('u' || i.user_id, 's' || i.session_id, 'i' || i.id)] as unit,
        i.version, i.serving, i.contexts, r.reward,
        i.serving ->> 'arm' as arm,
        try_cast(i.serving ->> 'control' as double) as control
    from store.interactions as i
    inner join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
    where (i.serving ->> 'arm') <> 'shadow'
),
explored_contexts as (
    select unit, reward, json_extract_string(contexts, '$[*].id') as served,
        unnest(json_extract(serving, '$.chances[*]')) as draw
    from rewarded_interactions
    where arm in ('current', 'canary')
),
assignments as (
    select
        {'subject': 'version', 'id': version, 'against': 'no context', 'trial': null::varchar} as comparison,
        unit, reward, arm <> 'control' as treated, 1 - control as chance
    from rewarded_interactions
    union all
    select
        {
            'subject': 'canary', 'id': serving ->> '$.canary.version',
            'against': serving ->> '$.canary.baseline', 'trial': serving ->> '$.canary.id'
        },
        unit, reward, version = (serving ->> '$.canary.version'), try_cast(serving ->> '$.canary.share' as double)
    from rewarded_interactions
    where arm <> 'control'
    union all
    select
        {'subject': 'context', 'id': draw ->> 'id', 'against': 'left out', 'trial': null},
        unit, reward, coalesce(list_contains(served, draw ->> 'id'), false), try_cast(draw ->> 'chance' as double)
    from explored_contexts
),
weighted_assignments as (
    select
        comparison, unit, reward, treated,
        1 / if(treated, chance, 1 - chance) / count(*) over (partition by comparison, unit) as weight
    from assignments
    where chance > 0 and chance < 1 and treated is not null
),
sides as (
    select
        comparison, treated, sum(weight) as weight, sum(weight * reward) / sum(weight) as mean,
        count(distinct unit) as users, count(*) as interactions
    from weighted_assignments
    group by comparison, treated
),
influences as (
    select comparison, a.unit, sum(if(treated, 1, -1) * a.weight * (a.reward - s.mean) / s.weight) as influence
    from weighted_assignments as a
    inner join sides as s using (comparison, treated)
    group by comparison, a.unit
),
variances as (
    select comparison, sum(influence ** 2) as variance
    from influences
    group by comparison
),
estimates as (
    select
        comparison, given.mean as mean_reward, withheld.mean as mean_reward_against,
        given.users, withheld.users as users_against, given.interactions + withheld.interactions as interactions,
        given.mean - withheld.mean as lift,
        -- The added terms keep a small side whose rewards are all alike from passing for certain.
        sqrt(variance + 1 / (given.users + 2) ** 2 + 1 / (withheld.users + 2) ** 2) as standard_error,
        least(given.users, withheld.users) - 1 as freedom,
        -- Student's 97.5% point, to within 1% from four degrees of freedom.
        if(freedom >= 4, 1.96 + 2.4 / freedom + 3.3 / freedom ** 2, null) * standard_error as reach
    from variances
    inner join (select * from sides where treated) as given using (comparison)
    inner join (select * from sides where not treated) as withheld using (comparison)
)
select
    comparison.subject, comparison.id, comparison.against, lift, lift - reach as low, lift + reach as high,
    standard_error, mean_reward, mean_reward_against, users, users_against, interactions, comparison.trial
from estimates
