-- Grain: one row per context, interaction, scorer and setup: what the context's presence in that prompt changed.
-- @context_id The context that was measured.
-- @interaction_id The interaction that it was measured on.
-- @tenant The interaction's tenant.
-- @scorer likelihood (log-probability per token), replay (grade, 0 to 1) or online (reward when served); or retrial, where the gains are the pulls toward a correction's answer and toward the logged one.
-- @utility good_gain minus bad_gain, in the scorer's unit. Above zero, the context helped.
-- @good_gain The change toward the good response; NULL if none is known.
-- @bad_gain The change toward the bad response; NULL if none is known.
-- @beside The other contexts that it was tried with, in random subsets.
-- @setup A hash of the model, judge and prompt layout. Learning uses only the current one.
-- @run_id The run that measured it.
-- @measured_at When.
select
    context_id, interaction_id, nullif(tenant, '') as tenant, scorer,
    coalesce(good_gain, 0) - coalesce(bad_gain, 0) as utility,
    good_gain, bad_gain, beside, setup, run_id, measured_at
from store.utilities
