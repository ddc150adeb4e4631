-- Grain: one row per finished learning run, newest first. `watch` keeps its learning inside its own summary.
select id, started_at, if(command = 'watch', summary -> 'learning', summary) as summary
from store.runs
where (command = 'optimize' and json_exists(summary, 'budget')) or json_exists(summary, '$.learning.budget')
order by started_at desc
