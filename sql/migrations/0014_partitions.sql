-- True once retention has dropped its text.
alter table store.interactions add column expired boolean default false;
-- When a pending row's window closes.
alter table store.kpi_rows add column closes_at timestamptz;

-- Each large table keeps its newest rows here, as hot_<name>, and the rest in Parquet files. `store.<name>` becomes a
-- view of both: see tasks/warehouse/partitions/. A row keeps its `rowid` wherever it lies, and later rows have higher ones.
create sequence if not exists store.rowids start 10000000000;

alter table store.interactions rename to hot_interactions;
alter table store.hot_interactions add column number bigint;
update store.hot_interactions set number = rowid;
alter table store.hot_interactions rename column number to rowid;
alter table store.hot_interactions alter column rowid set default nextval('store.rowids');

alter table store.outcomes rename to hot_outcomes;
alter table store.hot_outcomes add column number bigint;
update store.hot_outcomes set number = rowid;
alter table store.hot_outcomes rename column number to rowid;
alter table store.hot_outcomes alter column rowid set default nextval('store.rowids');

alter table store.kpis rename to hot_kpis;
alter table store.hot_kpis add column number bigint;
update store.hot_kpis set number = rowid;
alter table store.hot_kpis rename column number to rowid;
alter table store.hot_kpis alter column rowid set default nextval('store.rowids');

alter table store.conversations rename to hot_conversations;
alter table store.hot_conversations add column number bigint;
update store.hot_conversations set number = rowid;
alter table store.hot_conversations rename column number to rowid;
alter table store.hot_conversations alter column rowid set default nextval('store.rowids');

alter table store.aliases rename to hot_aliases;
alter table store.hot_aliases add column number bigint;
update store.hot_aliases set number = rowid;
alter table store.hot_aliases rename column number to rowid;
alter table store.hot_aliases alter column rowid set default nextval('store.rowids');

alter table store.sightings rename to hot_sightings;
alter table store.hot_sightings add column number bigint;
update store.hot_sightings set number = rowid;
alter table store.hot_sightings rename column number to rowid;
alter table store.hot_sightings alter column rowid set default nextval('store.rowids');

alter table store.signals rename to hot_signals;
alter table store.hot_signals add column number bigint;
update store.hot_signals set number = rowid;
alter table store.hot_signals rename column number to rowid;
alter table store.hot_signals alter column rowid set default nextval('store.rowids');

alter table store.rewards rename to hot_rewards;
alter table store.hot_rewards add column number bigint;
update store.hot_rewards set number = rowid;
alter table store.hot_rewards rename column number to rowid;
alter table store.hot_rewards alter column rowid set default nextval('store.rowids');

alter table store.credits rename to hot_credits;
alter table store.hot_credits add column number bigint;
update store.hot_credits set number = rowid;
alter table store.hot_credits rename column number to rowid;
alter table store.hot_credits alter column rowid set default nextval('store.rowids');

alter table store.step_credits rename to hot_step_credits;
alter table store.hot_step_credits add column number bigint;
update store.hot_step_credits set number = rowid;
alter table store.hot_step_credits rename column number to rowid;
alter table store.hot_step_credits alter column rowid set default nextval('store.rowids');

alter table store.kpi_rows rename to hot_kpi_rows;
alter table store.hot_kpi_rows add column number bigint;
update store.hot_kpi_rows set number = rowid;
alter table store.hot_kpi_rows rename column number to rowid;
alter table store.hot_kpi_rows alter column rowid set default nextval('store.rowids');

-- One row per Parquet file. It is `retired` while it is being written, and from when another has replaced it.
create table store.partitions (
    kind varchar not null,
    month varchar not null,
    -- Its path under `root`, which is NULL for the workspace's own folder.
    name varchar not null,
    root varchar,
    rows bigint not null,
    retired_at timestamptz
);

-- The rows of those files that do not count, because they are deleted or are in a hot table again.
create table store.recalled (
    kind varchar not null,
    rowid bigint not null,
    name varchar not null,
    -- A hash of the row as the file has it; NULL for one that is deleted.
    digest ubigint
);

-- The hashed keys of the logged rows that were changed or deleted in the files since credit last ran.
create table store.changes (
    tenant varchar not null,
    key ubigint not null,
    reach utinyint not null,
    rowid bigint not null default nextval('store.rowids')
);

-- The `rowid` up to which a stage has worked. It holds only under the same `setup`.
create table store.progress (stage varchar not null, setup varchar not null, until bigint not null);

-- Numbers an interaction or a KPI's row, whichever others it is credited with.
create macro store.key_of(tenant, id) as (md5_number_lower(tenant || chr(31) || id) >> 1)::bigint;

-- What credits a KPI's further rows. `turns` hashes the interactions whose embeddings it holds, where few enough to list.
create table store.kpi_models (kpi varchar not null, turns bigint[], model blob not null);

-- The rated interactions that learning holds, where there are more than it takes.
create table store.kept_steps (tenant varchar not null, interaction_id varchar not null);
