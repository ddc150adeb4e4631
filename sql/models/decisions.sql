-- Grain: one row per decision that a person made and context that it changed; one row for any other decision.
-- @id The decision's id, for `afterword review undo`.
-- @action approved, pinned, rejected, added, edited, corrected, answered, promoted, rolled back or undone.
-- @reviewer Who made it: the name that they gave, else their login name.
-- @decided_at When.
-- @reason Why, if they said.
-- @tenant The tenant of the context, interaction or gap, if it has one.
-- @context_id The context that it changed. An edit has a row for the old wording and one for the new.
-- @interaction_id The interaction that was corrected.
-- @target The version that was promoted or gone back to, or the document that answers a gap.
-- @replaced The version that was serving.
-- @share The share of users that a version was promoted to.
-- @undoes The decision that this one undid.
-- @undone Whether a later decision undid it.
-- @error Why it could not be carried out; NULL if it was.
-- @run_id The run that stored it.
select
    id, action, reviewer, decided_at, reason, nullif(tenant, '') as tenant, context_id, interaction_id, target, replaced,
    share, undoes, id in (select undoes from store.decisions where undoes is not null and error is null) as undone,
    error, run_id
from store.decisions
