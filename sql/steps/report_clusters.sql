-- Grain: one row per cluster of failures that the run $run_id worked on, costliest first, with three of its failures.
with tried as (
    select rowid as cluster, * from store.failure_clusters where run_id = $run_id
),
samples as (
    select
        cluster,
        list({'query': i.query, 'response': i.response, 'tool_calls': i.metadata -> 'tool_calls'} order by i.id) as samples
    from (select cluster, tenant, unnest(interactions[:3]) as id from tried)
    join store.interactions as i using (tenant, id)
    group by cluster
)
select id, task, len(interactions) as failures, outcome, samples
from tried
left join samples using (cluster)
order by cost desc
