-- An episode's outcome judges the session's steps up to its interaction, and not that one alone.
alter table store.outcomes add column episode boolean default false;

create table store.step_credits (
    tenant varchar not null,
    interaction_id varchar not null,
    episode_score double not null,
    trusted boolean not null,
    reward double not null,
    success_with double not null,
    success_without double,
    episodes integer not null,
    -- A step of a successful episode that acted otherwise from a like state.
    better_id varchar,
    -- How each of the two went on.
    failed_path varchar[],
    successful_path varchar[]
);

alter table store.contexts add column tool_calls json;
