-- Both tables are written anew by each run. They hold no text, only the ids of interactions.

create table store.chunk_verdicts (
    tenant varchar not null default '',
    interaction_id varchar not null,
    context_id varchar not null,
    gain double not null,
    -- False where the chunk was only present, and the response's words did not point to it.
    traced boolean not null
);

create table store.gap_queries (
    tenant varchar not null default '',
    interaction_id varchar not null,
    gap_id varchar not null,
    -- The cosine between this query and the middle of its gap.
    centrality double not null,
    nearest_document varchar,
    relevance double not null
);
