-- Add the frame `new_conversations`, and point the interactions in the frame `placed` at their messages there.
insert into {conversations} by name select * from new_conversations;

update {interactions} as i
set conversation = p.conversation, last_message = p.last_message, depth = p.depth, spans = p.spans
from placed as p
where i.{row} = p.row;
