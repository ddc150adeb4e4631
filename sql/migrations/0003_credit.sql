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
    credit double not null
);
