-- Grain: one row per chunk that an earlier version of its document had.
select tenant, sources[1] as document_id, text, details
from store.contexts
where kind = 'document' and status = 'retired'
order by tenant, id
