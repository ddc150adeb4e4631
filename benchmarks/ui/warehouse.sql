-- A synthetic log of `interactions` rows and `contexts` examples, worded from the table `wordings` (n, query, intent).
create temp macro pick(n, salt, size) as (hash(n, salt) % size)::bigint;
create temp macro example(n, salt) as 'ex-' || md5(pick(n, salt, getvariable('contexts'))::varchar)[:12];
create temp macro call(n) as 'aw_' || md5(n::varchar);
set variable wordings = (select count(*) from wordings);

insert into store.hot_interactions by name
select
    call(i) as id, timestamptz '2026-01-01' + to_seconds(i * 7776000 // getvariable('interactions')) as timestamp,
    query || ' (case ' || i || ')' as query,
    'This is about ' || intent || '. Open the app, choose Help, and quote reference ' || hash(i) || '.' as response,
    's' || i // 4 as session_id, 'u' || pick(i // 4, 'user', 100000) as user_id, 'task' || i // 4 % 5 as task,
    'v0002' as version, 'You answer the customers of a bank.' as system,
    json_object('arm', if(pick(user_id, 'arm', 20) = 0, 'control', 'current'), 'control', 0.05) as serving,
    to_json([{'id': example(i, place), 'kind': 'example', 'score': 0.8, 'propensity': 0.95} for place in range(4)]) as contexts,
    json_object('usage', {'prompt_tokens': 100 + i % 400}) as metadata
from range(getvariable('interactions')) as t(i)
join wordings on n = i % getvariable('wordings')
order by i;

insert into store.hot_outcomes by name
select
    'o' || rowid as id, id as interaction_id, timestamp, (pick(id, 'score', 4) > 0)::double as score,
    if(rowid % 50 = 0, 'Please call us about this.', null) as correction
from store.interactions where rowid % 2 = 0;

insert into store.hot_rewards by name select interaction_id, score as reward, 1 as confidence, 'score' as source from store.outcomes;
insert into store.kpi_fits values ('resolved', 'session', 'explained', 'decomposition', 'equal', 0.001, 'explained');
insert into store.hot_credits by name
select id as interaction_id, 'resolved' as kpi, pick(id, 'credit', 100) / 500 - 0.1 as credit from store.interactions;
insert into store.hot_kpi_rows by name
select
    'resolved' as kpi, rowid as kpi_row, timestamp, session_id, 'used' as status, 4 as interactions,
    (pick(id, 'kpi', 3) > 0)::double as observed, 0.6 as baseline, 0.05 as credited
from store.interactions where rowid % 4 = 3;

insert into store.contexts by name
select
    'ex-' || md5(i::varchar)[:12] as id, 'example' as kind, query || ' (case ' || i || ')' as text,
    'This is about ' || intent || '. Open the app, and choose Help.' as response,
    [call(pick(i, place, getvariable('interactions'))) for place in range(1 + i % 8)] as sources, 'task' || i % 5 as task,
    if(i % 10 = 1, 'u' || i, null) as user_id, if(i % 10 = 0, 'pending', 'active') as status,
    if(i % 10 < 2, 'nothing shows that its answer is general', null) as reason,
    json_object('quality', pick(i, 'quality', 100) / 100, 'interactions', 1 + i % 8, 'corrected', i % 3 = 0) as details
from range(getvariable('contexts')) as t(i)
join wordings on n = i % getvariable('wordings');

insert into store.context_history by name select id as context_id, status, reason from store.contexts;
insert into store.utilities by name
select
    example(i, 'measured') as context_id, call(i) as interaction_id, 'replay' as scorer, '' as setup,
    pick(i, 'gain', 3) - 1 as good_gain
from range(getvariable('contexts') * 2) as t(i);
insert into store.failure_clusters by name
select
    'fc-' || i as id, [call(pick(i, place, getvariable('interactions'))) for place in range(200)] as interactions,
    i as cost, 'no instruction helped' as outcome, '' as run_id
from range(500) as t(i);
insert into store.gap_queries
select '', id, 'gap-' || pick(id, 'gap', 500), 0.9, null, 0.1 from store.interactions where rowid % 100 = 0;
insert into store.versions by name
select
    version, '' as run_id, '' as inputs, 0 as budget, 'unverified' as verdict, 'it is synthetic' as reason,
    json_object('changes', [{'interaction_id': call(1), 'before': 'a', 'after': 'b', 'gain': 1}]) as gate,
    '{}' as contexts, '{}' as tuning
from unnest(['v0001', 'v0002']) as t(version)
