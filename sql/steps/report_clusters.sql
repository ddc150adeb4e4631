-- Grain: one row per cluster of failures that the run $run_id worked on, costliest first, with three of its failures.
select
    f.id, f.task, len(f.interactions) as failures, f.outcome,
    (
        select list({'query': i.query, 'response': i.response, 'tool_calls': i.metadata -> 'tool_calls'} order by i.id)
        from store.interactions as i
        where i.tenant = f.tenant and i.id in (select unnest(f.interactions[:3]))
    ) as samples
from store.failure_clusters as f
where f.run_id = $run_id
order by f.cost desc
