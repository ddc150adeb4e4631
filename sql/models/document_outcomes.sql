-- Grain: one row per document that was served in a rated interaction, or that an outcome was traced to.
-- The rewards show association, not cause: a document may be served for harder questions.
-- @document_id The document.
-- @tenant The document's tenant, if it has one.
-- @title Its title.
-- @rated How many rated interactions had one of its chunks in the prompt.
-- @mean_reward Their mean reward.
-- @other_mean_reward The mean reward of the rated interactions that had other documents only.
-- @z The difference in standard errors; NULL without both.
-- @helped How many good answers were found in its text.
-- @misled How many bad answers were found in its text.
-- @suspect True where z is -3 or less over five interactions or more, or it misled twice and more often than it helped.
with chunks as (
    select id as context_id, tenant, sources[1] as document_id
    from store.contexts
    where kind = 'document'
),
rated_contexts as (
    select r.tenant as asker, r.interaction_id, r.reward, e.context_id
    from main.exposures as e
    inner join store.rewards as r on r.tenant = coalesce(e.tenant, '') and r.interaction_id = e.interaction_id
),
-- An app with a retriever of its own logs the ids of documents, not of chunks.
names as (
    select context_id, tenant, document_id from chunks
    union all
    select id, tenant, id from store.documents
),
rated_documents as (
    select distinct tenant, document_id, asker, interaction_id, reward
    from rated_contexts
    inner join names using (context_id)
    where tenant in ('', asker)
),
overall as (
    select count(*) as rated, sum(reward) as total, stddev_pop(reward) as spread
    from (select distinct asker, interaction_id, reward from rated_documents)
),
served as (
    select
        d.tenant, d.document_id, count(*) as rated, avg(d.reward) as mean_reward,
        (o.total - sum(d.reward)) / nullif(o.rated - count(*), 0) as other_mean_reward,
        nullif(o.spread, 0) * sqrt(1 / count(*) + 1 / nullif(o.rated - count(*), 0)) as standard_error
    from rated_documents as d
    cross join overall as o
    group by d.tenant, d.document_id, o.rated, o.total, o.spread
),
traced as (
    select
        c.tenant, c.document_id,
        count(distinct (v.tenant, v.interaction_id)) filter (v.gain > 0) as helped,
        count(distinct (v.tenant, v.interaction_id)) filter (v.gain < 0) as misled
    from store.chunk_verdicts as v
    inner join chunks as c using (context_id)
    where v.traced
    group by c.tenant, c.document_id
),
judged as (
    select
        tenant, document_id, coalesce(rated, 0) as rated, mean_reward, other_mean_reward,
        (mean_reward - other_mean_reward) / standard_error as z,
        coalesce(helped, 0) as helped, coalesce(misled, 0) as misled
    from served
    full join traced using (tenant, document_id)
)
select
    j.document_id, nullif(j.tenant, '') as tenant, d.title, j.rated, j.mean_reward, j.other_mean_reward, j.z,
    j.helped, j.misled,
    coalesce(j.z <= -3 and j.rated >= 5, false) or (j.misled >= 2 and j.misled > j.helped) as suspect
from judged as j
inner join store.documents as d on d.tenant = j.tenant and d.id = j.document_id
