-- Grain: one row per KPI that is declared or has rows, as of the last time that credit was worked out.
-- @kpi The KPI's name.
-- @grain session, user or system.
-- @status explained, unexplained, fallback, fixed_rule, too_few, constant, no_rows or undeclared.
-- @method decomposition, equal, last_touch or time_decay; NULL where there is no credit.
-- @timing How a row weighs its interactions over time: equal, time_decay, last_touch, or delay_N for N periods.
-- @p_value From the permutation test, which passes at 0.01; NULL where it was not run.
-- @message The outcome in words, and what would help.
select kpi, grain, status, method, timing, p_value, message
from store.kpi_fits
