-- In the private tables "no tenant" is '', so that (tenant, id) joins with plain equality. Views show it as NULL.

create table store.interactions (
    tenant varchar not null default '',
    id varchar not null,
    timestamp timestamptz,
    query varchar not null,
    response varchar,
    session_id varchar,
    user_id varchar,
    task varchar,
    model varchar,
    system varchar,
    messages json,
    contexts json,
    metadata json,
    version varchar,
    serving json,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

create table store.outcomes (
    tenant varchar not null default '',
    interaction_id varchar not null,
    timestamp timestamptz,
    score double,
    correction varchar,
    comment varchar,
    follow_up varchar,
    tool_output varchar,
    trusted boolean not null default true,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

create table store.kpis (
    tenant varchar not null default '',
    name varchar not null,
    value double not null,
    timestamp timestamptz,
    session_id varchar,
    user_id varchar,
    metadata json,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

create table store.documents (
    tenant varchar not null default '',
    id varchar not null,
    text varchar not null,
    title varchar,
    source varchar,
    timestamp timestamptz,
    groups varchar[],
    user_id varchar,
    metadata json,
    run_id varchar,
    loaded_at timestamptz not null default now()
);
