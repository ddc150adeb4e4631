create table store.runs (
    id varchar not null,
    command varchar not null,
    started_at timestamptz not null,
    finished_at timestamptz,
    status varchar not null default 'running',
    error varchar,
    summary json
);
