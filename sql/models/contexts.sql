-- Grain: one row per context: a document chunk, an example, or an instruction that was written, kept or not.
-- @id The context's id, which stays the same while its content does.
-- @tenant The only tenant that it is served to; NULL for all.
-- @kind document, instruction or example.
-- @text The chunk, the instruction, or the example's query.
-- @response An example's answer.
-- @tool_calls The calls that an example's answer makes; NULL for plain text.
-- @status active (served), pending (awaits approval), retired, discarded (an instruction that failed its trial), superseded (by a document or system prompt) or rejected (in review).
-- @reason Why it has that status.
-- @review A person's decision: approved, pinned or rejected.
-- @sources The ids of the interactions or the document that it came from.
-- @task The only task that it is served to; NULL for all.
-- @groups The only groups that it is served to; NULL for all.
-- @user_id The only user that it is served to; NULL for all.
-- @session_id The only session that it is served to; NULL for all.
-- @bias What its utility adds to its retrieval score.
-- @details Its evidence: an example's quality, an instruction's trials, a chunk's place in its document.
-- @created_at When it was first seen.
select
    id, nullif(tenant, '') as tenant, kind, text, response, status, reason, review, sources,
    task, groups, user_id, session_id, bias, details, created_at, tool_calls
from store.contexts
