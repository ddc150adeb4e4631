-- In the private tables "no tenant" is '', so that (tenant, id) joins with plain equality. Views show it as NULL.
-- A fingerprint is the MD5 of a row's content as it was loaded: it tells a repeat from a new version.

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
    -- Hashes of the conversation up to this response, and up to the one before it.
    turn varchar,
    follows varchar,
    format varchar,
    file varchar,
    line bigint,
    fingerprint uhugeint,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

create table store.outcomes (
    tenant varchar not null default '',
    id varchar,
    interaction_id varchar not null,
    -- The name that the source gave the interaction, once an alias has replaced it.
    given_id varchar,
    timestamp timestamptz,
    score double,
    correction varchar,
    comment varchar,
    follow_up varchar,
    tool_output varchar,
    trusted boolean not null default true,
    metadata json,
    format varchar,
    file varchar,
    line bigint,
    fingerprint uhugeint,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

create table store.kpis (
    tenant varchar not null default '',
    id varchar,
    name varchar not null,
    value double not null,
    timestamp timestamptz,
    session_id varchar,
    user_id varchar,
    metadata json,
    format varchar,
    file varchar,
    line bigint,
    fingerprint uhugeint,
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
    format varchar,
    file varchar,
    line bigint,
    fingerprint uhugeint,
    run_id varchar,
    loaded_at timestamptz not null default now()
);

-- Other names of an interaction: its trace's id, its provider's id, or the id of an exported copy merged into it.
create table store.aliases (
    tenant varchar not null,
    alias varchar not null,
    interaction_tenant varchar not null,
    interaction_id varchar not null,
    merged boolean not null
);

create table store.rejects (
    file varchar not null,
    line bigint,
    reason varchar not null,
    raw varchar,
    run_id varchar,
    rejected_at timestamptz not null default now()
);

create table store.revisions (
    kind varchar not null,
    tenant varchar not null,
    id varchar not null,
    content json not null,
    run_id varchar,
    replaced_at timestamptz not null default now()
);

create table store.checks (
    run_id varchar not null,
    file varchar not null,
    kind varchar not null,
    name varchar not null,
    passed boolean not null,
    stopped boolean not null,
    observed varchar,
    expectation json not null
);

-- How far each file has been read, and under which options.
create table store.bookmarks (
    file varchar not null,
    options varchar not null,
    bytes bigint not null,
    checksum varchar not null,
    lines bigint not null,
    rows bigint not null,
    rejected bigint not null
);

-- One row per row without an id in the bookmarked part of a file, so that its repeats are counted on from there.
create table store.sightings (
    file varchar not null,
    fingerprint uhugeint not null
);

create table store.sources (
    name varchar not null,
    first_pulled_at timestamptz not null,
    pulled_at timestamptz not null,
    fresh_at timestamptz,
    cursor timestamptz,
    status varchar not null,
    error varchar
);

-- What was forgotten, and must not be loaded again: see forget_tombstones.sql.
create table store.tombstones (
    kind varchar not null,
    hash varchar not null
);
