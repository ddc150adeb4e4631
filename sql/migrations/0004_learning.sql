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
    created_at timestamptz not null default now()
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
    run_id varchar,
    measured_at timestamptz not null default now()
);
