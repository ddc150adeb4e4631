-- Whose a row is, and who may see it.

-- True where the operator said, with `ingest --public`, that the row's file holds nobody's private text.
alter table store.interactions add column public boolean default false;
alter table store.interactions alter column public set not null;
-- Who gave the feedback, and whether its source said in so many words that it is trusted.
alter table store.outcomes add column user_id varchar;
alter table store.outcomes add column vouched boolean default false;
alter table store.outcomes alter column vouched set not null;

-- A row's metadata may name its owners, under keys spelt as headers are. Ingest reads them with these macros too.
create macro store.is_filled(text) as text not in ('', 'NULL', 'null', '\N', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', '-');

create macro store.cells(metadata, name) as flatten([
    [
        object -> ('/' || key) for key in json_keys(object)
        if regexp_full_match(key, '(?i)\s*(metadata[._])?(' || name || ')\s*')
    ]
    for object in [metadata, json_extract(metadata, 'metadata')]
]);

create macro store.name_in(metadata, name) as [
    text for text in [
        regexp_replace(trim(coalesce(cell ->> 'id', cell ->> '$')), '^(\d+)\.0$', '\1')
        for cell in store.cells(metadata, name)
    ]
    if store.is_filled(text)
][1];

create macro store.tenant_in(metadata) as store.name_in(metadata, 'tenant([ _-]?id)?');
create macro store.user_in(metadata) as store.name_in(metadata, 'user[ _-]?id');

-- A list, or text: hr, legal | hr; legal | ["hr", "legal"] | ['hr', 'legal'] | {hr,legal}.
create macro store.groups_in(metadata) as nullif(list_sort(list_distinct([
    text for text in flatten([
        if(
            try(json_type(given)) = 'ARRAY',
            [trim(name) for name in try(json_extract_string(given, '$[*]'))],
            [trim(name, E' \t\r[]{}"''') for name in regexp_split_to_array(given, '[,;|\n]')]
        )
        for given in [cell ->> '$' for cell in store.cells(metadata, 'groups')]
    ])
    if store.is_filled(text)
])), []);

-- What came of the interaction may be shown to these groups at most. A served call has its asker's groups already.
create macro store.kept_to(serving, groups) as json_merge_patch(coalesce(serving, '{}'), json_object(
    'groups', coalesce(try_cast(json_extract(serving, 'groups') as varchar[]), groups),
    'visible_to', [
        name for name in coalesce(try_cast(json_extract(serving, 'visible_to') as varchar[]), groups) if name in groups
    ]
));

update store.outcomes set user_id = store.user_in(metadata) where metadata ilike '%user%';

update store.outcomes as o
set user_id = i.user_id
from store.interactions as i
where i.tenant = o.tenant and i.id = o.interaction_id and (prefix(o.id, 'inline:') or prefix(o.id, 'next:'));

-- Only the fingerprint tells a row that said `trusted` from one that left it out.
update store.outcomes
set vouched = true
where trusted and (format = 'inbox' or fingerprint in [
    md5_number(concat(
        given_tenant, chr(31), epoch_us(timestamp), chr(31), coalesce(given_id, interaction_id), chr(31), metadata,
        chr(31), score, chr(31), correction, chr(31), comment, chr(31), follow_up, chr(31), tool_output, chr(31), true
    ))
    for given_tenant in [tenant, '']
]);

update store.outcomes as o
set vouched = true
from store.interactions as i
where i.tenant = o.tenant and i.id = o.interaction_id and prefix(o.id, 'inline:') and o.fingerprint = md5_number(concat(
    i.tenant, chr(31), epoch_us(i.timestamp), chr(31), i.query, chr(31), i.response, chr(31), i.session_id, chr(31),
    i.user_id, chr(31), i.task, chr(31), i.model, chr(31), i.system, chr(31), coalesce(i.turn, i.messages::varchar),
    chr(31), i.contexts, chr(31), i.metadata, chr(31), o.score, chr(31), o.correction, chr(31), o.comment, chr(31),
    o.follow_up, chr(31), o.tool_output, chr(31), true
));

-- Of a whole conversation, only the last turn has the record's list of groups.
update store.interactions as i
set serving = store.kept_to(i.serving, named.groups)
from (
    select tenant, id, session_id, file, line, store.groups_in(metadata) as groups
    from store.interactions
    where metadata ilike '%groups%'
) as named
where named.groups is not null and named.tenant = i.tenant and named.id = i.id;

update store.interactions as i
set serving = last_turn.serving
from store.interactions as last_turn
where i.serving is null and last_turn.serving is not null and last_turn.turn is not null
    and (i.tenant, i.file, i.line, i.session_id)
        = (last_turn.tenant, last_turn.file, last_turn.line, last_turn.session_id);

update store.documents set groups = store.groups_in(metadata) where groups is null and metadata ilike '%groups%';

-- Rows go to the tenant that their metadata names. One that the tenant has already was loaded a second time.
create temp table moved as
select * from (
    select 'interactions' as kind, id, store.tenant_in(metadata) as tenant
    from store.interactions where tenant = '' and metadata ilike '%tenant%'
    union all
    select 'documents', id, store.tenant_in(metadata) from store.documents where tenant = '' and metadata ilike '%tenant%'
    union all
    select 'kpis', id, store.tenant_in(metadata) from store.kpis where tenant = '' and metadata ilike '%tenant%'
    union all
    select 'outcomes', id, store.tenant_in(metadata) from store.outcomes where tenant = '' and metadata ilike '%tenant%'
)
where tenant is not null;

create temp view moved_calls as select id, tenant from moved where kind = 'interactions';

insert into moved
select 'outcomes', o.id, m.tenant
from store.outcomes as o
join moved_calls as m on m.id = o.interaction_id
where o.tenant = '' and o.id not in (select id from moved where kind = 'outcomes');

-- A KPI row follows its session or user, if all their interactions go to one tenant.
insert into moved
with subjects as (
    select unnest(['s' || i.session_id, 'u' || i.user_id]) as subject, coalesce(m.tenant, '') as tenant
    from store.interactions as i
    left join moved_calls as m on m.id = i.id
    where i.tenant = ''
)
select 'kpis', k.id, min(s.tenant)
from store.kpis as k
join subjects as s on s.subject = coalesce('s' || k.session_id, 'u' || k.user_id)
where k.tenant = '' and k.id not in (select id from moved where kind = 'kpis')
group by k.id
having min(s.tenant) = max(s.tenant) and min(s.tenant) <> '';

create temp macro moved_to(what, name) as (select min(m.tenant) from moved as m where m.kind = what and m.id = name);

insert into store.revisions (kind, tenant, id, content)
select 'interactions', moved_to('interactions', i.id), i.id, json_merge_patch('{}', to_json(i), '{"fingerprint":null}')
from store.interactions as i
where tenant = '' and (moved_to('interactions', i.id), i.id) in (select tenant, id from store.interactions);

delete from store.interactions as old
where tenant = '' and (moved_to('interactions', old.id), old.id) in (select tenant, id from store.interactions);
delete from store.outcomes as old
where tenant = '' and (moved_to('outcomes', old.id), old.id) in (select tenant, id from store.outcomes);
delete from store.kpis as old
where tenant = '' and (moved_to('kpis', old.id), old.id) in (select tenant, id from store.kpis);
delete from store.documents as old
where tenant = '' and (moved_to('documents', old.id), old.id) in (select tenant, id from store.documents);

update store.interactions as t set tenant = m.tenant, loaded_at = now()
from moved_calls as m where t.tenant = '' and m.id = t.id;
update store.outcomes as t set tenant = m.tenant from moved as m where t.tenant = '' and (m.kind, m.id) = ('outcomes', t.id);
update store.kpis as t set tenant = m.tenant from moved as m where t.tenant = '' and (m.kind, m.id) = ('kpis', t.id);
update store.documents as t set tenant = m.tenant from moved as m where t.tenant = '' and (m.kind, m.id) = ('documents', t.id);
update store.revisions as t set tenant = m.tenant from moved as m where t.tenant = '' and (m.kind, m.id) = (t.kind, t.id);
update store.aliases as t set tenant = m.tenant, interaction_tenant = m.tenant
from moved_calls as m where t.interaction_tenant = '' and m.id = t.interaction_id;

-- What was decided or measured about them stays theirs.
update store.rewards as t set tenant = m.tenant from moved_calls as m
where t.tenant = '' and m.id = t.interaction_id and (m.tenant, m.id) not in (select tenant, interaction_id from store.rewards);
update store.repairs as t set tenant = m.tenant from moved_calls as m
where t.tenant = '' and m.id = t.interaction_id and (m.tenant, m.id) not in (select tenant, interaction_id from store.repairs);
update store.holds as t set tenant = m.tenant from moved_calls as m where t.tenant = '' and m.id = t.interaction_id;
update store.contexts as t set tenant = m.tenant from moved_calls as m
where t.tenant = '' and t.kind = 'example' and t.review is not null and m.id = t.sources[1];

drop macro moved_to;
drop view moved_calls;
drop table moved;
