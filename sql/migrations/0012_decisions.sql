-- `forget` finds what to erase here by the columns' names: context_id, interaction_id, reason and error.

create table store.decisions (
    id varchar not null,
    action varchar not null,
    reviewer varchar not null,
    decided_at timestamptz not null,
    reason varchar,
    tenant varchar not null default '',
    context_id varchar,
    interaction_id varchar,
    -- A version, or the document that answers a knowledge gap.
    target varchar,
    -- The version that was serving, and the share of users that `target` was given, and had before.
    replaced varchar,
    share double,
    earlier_share double,
    undoes varchar,
    error varchar,
    run_id varchar
);

-- A context as it was before a decision, for undoing that. The wording is kept only if the decision changed it.
create table store.earlier_states (
    decision_id varchar not null,
    context_id varchar not null,
    status varchar not null,
    reason varchar,
    review varchar,
    authored boolean not null,
    text varchar,
    response varchar,
    queries varchar[]
);

-- The rows that a decision took out of store.holds.
create table store.released_holds (
    decision_id varchar not null,
    tenant varchar not null,
    context_id varchar not null,
    interaction_id varchar,
    since timestamptz not null
);
