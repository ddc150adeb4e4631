-- Grain: one row per staged row, with what tells whether ingest_drop_forgotten.sql has changed it.
select file, line, 'interaction' as kind, tenant, id, null as follow_up from staged_interactions
union all
select file, line, 'outcome', tenant, id, follow_up from staged_outcomes
union all
select file, line, 'document', tenant, id, null from staged_documents
