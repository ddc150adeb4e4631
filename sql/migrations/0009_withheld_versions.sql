-- withheld: its run was told not to publish it. outdated: it was learned under earlier sharing rules.
alter table store.versions add column withheld boolean default false;
alter table store.versions add column outdated boolean default false;
