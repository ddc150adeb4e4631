-- Grain: one row per candidate that reached the gate, oldest first.
-- @version Its folder under artifacts/; NULL if it was refused and so never stored.
-- @created_at When the gate decided.
-- @verdict pass, unverified or fail.
-- @reason The gate's reason.
-- @gain The mean change in the grade of generated answers, against what was serving; NULL if none were compared.
-- @gain_low The lower end of the gain's 95% interval.
-- @gain_high The upper end.
-- @held_out How many interactions were compared.
-- @documents The number of document chunks in it.
-- @instructions The number of instructions.
-- @examples The number of examples.
-- @tuning What validation chose.
-- @forced Whether --force stored it against the gate.
-- @last_served_at When it last began to serve; NULL if it never has.
-- @rolled_back Whether a rollback has replaced it.
-- @run_id The run that learned it.
-- @agreement Where calls were short: how far an interaction's best example had its answer, from 0 to 1.
-- @similarity_agreement The same for plain similarity.
-- @withheld Whether its run was told not to publish it.
select
    v.version, v.created_at, v.verdict, v.reason,
    if((v.gate ->> 'method') = 'replay', cast(v.gate ->> '$.gain.mean' as double), null) as gain,
    if((v.gate ->> 'method') = 'replay', cast(v.gate ->> '$.gain.low' as double), null) as gain_low,
    if((v.gate ->> 'method') = 'replay', cast(v.gate ->> '$.gain.high' as double), null) as gain_high,
    cast(v.gate ->> 'interactions' as integer) as held_out,
    coalesce(cast(v.contexts ->> 'document' as integer), 0) as documents,
    coalesce(cast(v.contexts ->> 'instruction' as integer), 0) as instructions,
    coalesce(cast(v.contexts ->> 'example' as integer), 0) as examples,
    v.tuning, v.forced,
    (select max(s.since) from store.servings as s where s.version = v.version) as last_served_at,
    exists (select 1 from store.servings as s where s.replaced = v.version and s.action = 'rollback') as rolled_back,
    v.run_id,
    cast(v.gate ->> '$.agreement.candidate' as double) as agreement,
    cast(v.gate ->> '$.agreement.similarity' as double) as similarity_agreement,
    v.withheld
from store.versions as v
order by v.created_at
