-- Every document, in an order that does not depend on when it was loaded.
select tenant, id, text, title, source, timestamp, groups, user_id, metadata
from store.documents
order by tenant, id
