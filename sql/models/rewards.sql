-- Grain: one row per interaction whose reward is known. An interaction with no signal has no row: unknown is not bad.
-- @interaction_id The interaction.
-- @reward From 0 to 1. Above 0.5 the response was good; below, bad.
-- @confidence From 0 to 1: how far the signal can be relied on.
-- @source What gave the reward: correction, score, tool, follow_up, episode, kpi or check.
-- @trusted False when it rests on feedback that an app passed on and nobody vouched for.
-- @reason The signal in a few words.
-- @tenant The interaction's tenant, if it has one.
select interaction_id, reward, confidence, source, trusted, reason, nullif(tenant, '') as tenant
from store.rewards
