-- One row per share that a canary has run at. Serving follows artifacts/CANARY; this is the record.
create table store.canaries (
    id varchar not null,
    version varchar not null,
    baseline varchar not null,
    share double not null,
    run_id varchar not null,
    started_at timestamptz not null default now(),
    ended_at timestamptz,
    outcome varchar,
    reason varchar
);
