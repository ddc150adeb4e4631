create table store.contexts (
    tenant varchar not null default '',
    id varchar not null,
    kind varchar not null,
    text varchar not null,
    response varchar,
    sources varchar[] not null,
    task varchar,
    groups varchar[],
    user_id varchar,
    session_id varchar,
    status varchar not null,
    reason varchar,
    bias double not null default 0,
    details json,
    run_id varchar,
    created_at timestamptz not null default now(),
    -- A person's decision, which learning never changes: approved, pinned or rejected.
    review varchar,
    -- True for what a person wrote in `afterword review`.
    authored boolean not null default false
);

create table store.context_history (
    tenant varchar not null default '',
    context_id varchar not null,
    status varchar not null,
    reason varchar,
    run_id varchar,
    changed_at timestamptz not null default now()
);

create table store.utilities (
    tenant varchar not null default '',
    context_id varchar not null,
    interaction_id varchar not null,
    scorer varchar not null,
    -- A hash of the model and the prompt layout: measurements made under another one are not used.
    setup varchar not null,
    good_gain double,
    bad_gain double,
    -- The ids of the other contexts that were in both prompts.
    beside varchar[],
    run_id varchar,
    measured_at timestamptz not null default now()
);

-- One row per candidate that reached the gate. One that was refused has no version.
create table store.versions (
    version varchar,
    run_id varchar not null,
    created_at timestamptz not null default now(),
    -- A hash of everything that it was learned from.
    inputs varchar not null,
    budget integer not null,
    verdict varchar not null,
    reason varchar not null,
    gate json not null,
    contexts json not null,
    tuning json not null,
    forced boolean not null default false
);

-- Each time that a version began to serve, and why: publish, rollback or promote.
create table store.servings (
    version varchar not null,
    replaced varchar,
    action varchar not null,
    run_id varchar,
    since timestamptz not null default now()
);

-- Sessions that a stored version has learned from, which can no longer test one.
create table store.learned_sessions (
    tenant varchar not null default '',
    session varchar not null
);

create table store.failure_clusters (
    tenant varchar not null default '',
    id varchar not null,
    task varchar,
    interactions varchar[] not null,
    cost double not null,
    outcome varchar not null,
    instruction_id varchar,
    run_id varchar not null,
    tried_at timestamptz not null default now()
);

-- One row per failure that the repair loop has worked on. `answer` is NULL where no attempt passed the checker.
create table store.repairs (
    tenant varchar not null default '',
    interaction_id varchar not null,
    answer varchar,
    run_id varchar
);
