-- An ownerless example is fit only for its asker, who is not known. Until now only its reason said so.
alter table store.contexts add column ownerless boolean default false;
update store.contexts set ownerless = true
where status = 'pending' and (
    reason like '%and it has no user or session to keep it to' or reason like 'a customer may have typed its correction%'
);
