-- The messages of long requests, each once. A row holds those of one or more requests that open alike.
create table store.conversations (
    id varchar not null,
    -- A hash of the asker and the opening messages. Rows that share it are joined, until one is `full`.
    thread varchar not null,
    "full" boolean not null,
    -- How many interactions it was written for.
    requests bigint not null,
    -- A JSON list: for each message, the place of the one before it, from 0.
    parents varchar not null,
    -- One message in JSON on each line.
    text varchar not null
);

-- With a `conversation`, `messages` has only the leading system messages, and is NULL if `system` says it all.
alter table store.interactions add column conversation varchar;
-- The place there of the request's last message, and how many lead up to it.
alter table store.interactions add column last_message integer;
alter table store.interactions add column depth integer;
-- A JSON list of the start and length of each stretch of its `text` that the request is made of.
alter table store.interactions add column spans varchar;

-- The provider's id of the response, by which feedback may name the call.
alter table store.interactions add column response_id varchar;
update store.interactions set response_id = metadata ->> 'response_id' where contains(metadata, '"response_id"');

-- What an upgrade or a load has left for the next run to do in Python: see tasks/warehouse/upkeep.py.
create table store.chores (name varchar not null);
insert into store.chores select 'share histories' where exists (from store.interactions where messages is not null);
insert into store.chores select 'remove credentials' where exists (from store.interactions) or exists (from store.rejects);
