-- Did the versions help? One row per version that served: its mean reward, what the gate measured, and its lift.
-- Only the lift, against a randomised control group, is causal.
with served as (
    select i.version, count(*) as interactions, count(r.reward) as rewarded, avg(r.reward) as mean_reward
    from interactions as i
    left join rewards as r on r.interaction_id = i.id and r.tenant is not distinct from i.tenant
    group by i.version
)
select
    s.version,
    s.interactions,
    s.rewarded,
    round(s.mean_reward, 3) as mean_reward,
    v.verdict,
    round(v.gain, 3) as gate_gain,
    round(l.lift, 3) as lift,
    round(l.low, 3) as lift_low,
    round(l.high, 3) as lift_high
from served as s
left join versions as v on v.version = s.version
left join lift as l on l.subject = 'version' and l.id = s.version
order by s.version nulls first
