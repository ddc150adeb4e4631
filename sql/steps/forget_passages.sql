-- An app may have logged the passages that it retrieved. `kept_passages` has what is left of them, where one is erased.
create or replace temp table logged_passages as
select rowid as interaction_row, tenant, unnest(from_json(contexts, '["JSON"]'), max_depth := 1) as passage,
    generate_subscripts(from_json(contexts, '["JSON"]'), 1) as place
from store.interactions
where json_type(contexts) = 'ARRAY' and exists (from gone_wordings);

create or replace temp table kept_passages as
select interaction_row, to_json(coalesce(list(passage order by place) filter (not is_erased), [])) as passages
from (
    select *, exists (
        from gone_wordings as d
        where d.tenant in ('', p.tenant) and (
            d.id in json_extract_string(passage, ['$', '$.id', '$.source', '$.document_id', '$.metadata.source'])
            or (length(words) >= 20 and contains(d.text, words))
        )
    ) as is_erased
    from (
        select *, coalesce(
            passage ->> 'text', passage ->> 'content', passage ->> 'page_content', passage ->> '$'
        ) as words
        from logged_passages
    ) as p
)
group by interaction_row
having bool_or(is_erased);
