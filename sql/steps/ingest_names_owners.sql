-- Grain: one row. Whether ingest_read_owners.sql may have anything to do.
select exists (from staged_interactions where given_groups is not null) or exists (
    from (
        select metadata from staged_interactions
        union all select metadata from staged_kpis
        union all select metadata from staged_documents
    )
    where regexp_matches(metadata, '(?i)groups|tenant')
) or exists (from staged_outcomes where regexp_matches(metadata, '(?i)user|tenant'))
