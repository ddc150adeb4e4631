-- Grain: one row per cluster of failed or unanswered queries that no document covers, as of the latest run.
-- @id The gap's id, for `afterword review`.
-- @tenant The tenant whose queries these are, if any.
-- @question The most typical of its queries.
-- @queries How many interactions it has.
-- @users How many known users asked.
-- @examples Up to five of its distinct queries, the most typical first.
-- @interaction_ids Its interactions.
-- @nearest_document The document that came closest to covering one of them.
-- @relevance That document's relevance, from 0 to 1.
-- @last_asked_at When it was last asked.
with asked as (
    select
        g.tenant, g.gap_id, g.interaction_id, g.centrality, g.nearest_document, g.relevance, i.query, i.user_id,
        coalesce(i.timestamp, i.loaded_at) as asked_at,
        row_number() over (partition by g.tenant, g.gap_id, i.query order by g.interaction_id) = 1 as is_first_wording
    from store.gap_queries as g
    inner join store.interactions as i on i.tenant = g.tenant and i.id = g.interaction_id
)
select
    gap_id as id,
    nullif(tenant, '') as tenant,
    first(query order by centrality desc, interaction_id) as question,
    count(*) as queries,
    count(distinct user_id) as users,
    (list(query order by centrality desc, interaction_id) filter (is_first_wording))[:5] as examples,
    list(interaction_id order by asked_at, interaction_id) as interaction_ids,
    arg_max(nearest_document, relevance) as nearest_document,
    max(relevance) as relevance,
    max(asked_at) as last_asked_at
from asked
group by asked.tenant, gap_id
