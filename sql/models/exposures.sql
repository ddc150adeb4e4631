-- Grain: one row per context in the prompt of an interaction. The control group and shadow mode have none.
-- @interaction_id The interaction.
-- @context_id The context. One from the overlay begins with "fresh-".
-- @kind document, instruction or example; NULL where a loaded log did not say.
-- @version The version that chose it.
-- @position Its rank in the prompt's contexts, from 1 for the best.
-- @propensity The probability that this version served it for this request; NULL where a loaded log did not say.
-- @score Its retrieval score.
-- @arm current or canary.
-- @timestamp When the interaction was recorded.
-- @tenant The interaction's tenant, if it has one.
with listed_contexts as (
    select
        tenant, id, version, timestamp, serving ->> 'arm' as arm,
        unnest(json_extract(contexts, '$[*]')) as context,
        generate_subscripts(json_extract(contexts, '$[*]'), 1) as place
    from store.interactions
)
select
    id as interaction_id,
    if(json_type(context) = 'VARCHAR', context ->> '$', context ->> 'id') as context_id,
    context ->> 'kind' as kind,
    version,
    cast(place as integer) as position,
    try_cast(context ->> 'propensity' as double) as propensity,
    try_cast(context ->> 'score' as double) as score,
    arm,
    timestamp,
    nullif(tenant, '') as tenant
from listed_contexts
where context_id is not null
