-- Grain: one row per step of an episode that has a score. Order by `blame` to see where episodes go wrong.
-- @session_id The episode's session.
-- @step Its place in the session, from 1.
-- @interaction_id The interaction.
-- @tools The tools that it called; NULL for a reply.
-- @response The model's text.
-- @tool_failed Whether a tool reported an error.
-- @episode_score The episode's score, from 0 to 1.
-- @success_with The mean score of the episodes that took this action from a like state, this one included.
-- @success_without The same for those that took another; NULL if none did.
-- @episodes How many other episodes had a like state.
-- @blame `success_without` minus `success_with`.
-- @better_interaction_id For a step that went wrong, one that did better from a like state.
-- @reward The step's reward, which feedback on the step itself decides first.
-- @task Which of the app's prompts made the call.
-- @tenant The interaction's tenant, if it has one.
with failed_calls as (
    select distinct tenant, interaction_id from store.signals where source = 'tool' and reward = 0
)
select
    i.session_id,
    row_number() over (partition by i.tenant, i.session_id order by i.timestamp, i.rowid) as step,
    c.interaction_id,
    nullif(i.metadata ->> '$.tool_calls[*].function.name', []) as tools,
    i.response,
    f.interaction_id is not null as tool_failed,
    c.episode_score, c.success_with, c.success_without, c.episodes,
    c.success_without - c.success_with as blame,
    c.better_id as better_interaction_id,
    r.reward, i.task, nullif(i.tenant, '') as tenant
from store.step_credits as c
inner join store.interactions as i on i.tenant = c.tenant and i.id = c.interaction_id
left join store.rewards as r on r.tenant = c.tenant and r.interaction_id = c.interaction_id
left join failed_calls as f on f.tenant = c.tenant and f.interaction_id = c.interaction_id
