-- Grain: one row per inbox segment that was copied from another machine and loaded before $before; the newest 10,000.
with events as (
    select file, timestamp, loaded_at from store.interactions where format = 'inbox'
    union all
    select file, timestamp, loaded_at from store.outcomes where format = 'inbox'
    union all
    select file, timestamp, loaded_at from store.documents where format = 'inbox'
)
select parse_filename(file) as segment, epoch(max(timestamp)) as last_event
from events
where not prefix(file, 'inbox/') and loaded_at < $before and timestamp is not null
group by segment
order by segment desc
limit 10000
