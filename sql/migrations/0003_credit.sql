-- Everything here is derived, and rebuilt by each run of the credit stage.

-- Every signal about an interaction. The one in place 1 is its reward.
create table store.signals (
    tenant varchar not null default '',
    interaction_id varchar not null,
    place integer not null,
    reward double not null,
    confidence double not null,
    source varchar not null,
    trusted boolean not null,
    reason varchar
);

create table store.rewards (
    tenant varchar not null default '',
    interaction_id varchar not null,
    reward double not null,
    confidence double not null,
    source varchar not null,
    trusted boolean not null default true,
    reason varchar
);

create table store.credits (
    tenant varchar not null default '',
    interaction_id varchar not null,
    kpi varchar not null,
    credit double not null,
    standard_error double,
    driver varchar,
    -- The row of store.kpi_rows in which the interaction weighs most.
    kpi_row bigint
);

create table store.kpi_rows (
    tenant varchar not null default '',
    kpi varchar not null,
    kpi_row bigint not null,
    timestamp timestamptz,
    session_id varchar,
    user_id varchar,
    part varchar,
    status varchar not null,
    interactions bigint not null,
    observed double,
    baseline double,
    credited double
);

create table store.kpi_fits (
    kpi varchar not null,
    grain varchar,
    status varchar not null,
    method varchar,
    timing varchar,
    p_value double,
    message varchar not null
);

create table store.credit_runs (run_id varchar not null, started_at timestamptz not null);
