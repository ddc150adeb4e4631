-- Replace what the last run found with the frames `verdicts` and `gaps`, and give chunks the frame `biases`.
delete from store.chunk_verdicts;
insert into store.chunk_verdicts by name select * from verdicts;
delete from store.gap_queries;
insert into store.gap_queries by name select * from gaps;
update store.contexts set bias = 0 where kind = 'document' and status = 'active' and bias <> 0;
update store.contexts set bias = biases.bias from biases where contexts.kind = 'document' and contexts.id = biases.id;
