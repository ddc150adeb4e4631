-- The lock is released while credit is worked out. What was deleted in that time must not come back with the results.
-- An interaction that has lost its text keeps the credit and the reward that it had.
create or replace temp table live_interactions as
select tenant, id as interaction_id, rowid as position from slice_interactions where not expired;

create or replace temp view expired_interactions as select tenant, id from slice_interactions where expired;

create or replace temp view known_users as select user_id from slice_interactions union select user_id from slice_kpis;

create or replace temp table kpi_rewards (
    tenant varchar, interaction_id varchar, reward double, confidence double, weight double, reason varchar
)
