-- From 1.0 to 1.1. A new installation runs this too, after the script of 1.0.
--
-- Users' views depend on what 1.0 made, so nothing is dropped: functions are added, and columns are appended with
-- CREATE OR REPLACE VIEW.

\echo Use "ALTER EXTENSION waitscope UPDATE TO '1.1'" to load this file. \quit

CREATE FUNCTION waitscope_read_info_1_1(
    OUT source text, OUT reason text, OUT clock text, OUT segment text, OUT segment_id text,
    OUT format_version int4, OUT server_version text, OUT data_directory text, OUT query_ids text,
    OUT running bool, OUT created_at timestamptz, OUT at timestamptz, OUT reset_at timestamptz,
    OUT crash_restarts int8, OUT memory_bytes int8, OUT max_memory_bytes int8, OUT ring_bytes int8,
    OUT max_queries int8, OUT history_seconds int8,
    OUT sessions_refused int8, OUT rings_refused int8, OUT orphans_reused int8, OUT no_space int8,
    OUT lock_timeouts int8, OUT overflow_waits int8, OUT overflow_totals int8, OUT unended_waits int8,
    OUT ring_wraps int8, OUT queries_folded int8, OUT names_dropped int8, OUT history_gaps int8,
    OUT blockers_dropped int8, OUT sessions_died int8, OUT blocker_lookups int8,
    OUT blocker_lookups_failed int8, OUT overflow_query_waits int8, OUT overflow_points int8, OUT lock_sleeps int8,
    OUT cores int4)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_info_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 1;
CREATE OR REPLACE VIEW waitscope_info AS SELECT * FROM waitscope_read_info_1_1();
COMMENT ON FUNCTION waitscope_read_info_1_1 IS 'The rows of waitscope_info.';
COMMENT ON FUNCTION waitscope_read_info IS 'The rows of waitscope_info, with the columns of version 1.0.';

CREATE FUNCTION waitscope_read_blockers_1_1(
    OUT session_id int8, OUT pid int4, OUT blocker_session_id int8, OUT blocker_pid int4,
    OUT blocker_state text, OUT blocker_query text, OUT locktype text, OUT mode text, OUT relation oid,
    OUT started_at timestamptz, OUT duration_ms float8, OUT ongoing bool, OUT dbid oid, OUT userid oid,
    OUT query text, OUT detail text, OUT blocker_xid xid, OUT blocker_userid oid, OUT blocker_application_name text,
    OUT tuple tid, OUT waiters int4, OUT blocker_usename text, OUT blocker_backend_type text,
    OUT blocker_client_addr text, OUT blocker_xact_start timestamptz, OUT datname text, OUT relname text,
    OUT blocker_statements text[])
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_blockers_1_0' LANGUAGE C PARALLEL RESTRICTED;
CREATE OR REPLACE VIEW waitscope_blockers AS SELECT * FROM waitscope_read_blockers_1_1();
COMMENT ON FUNCTION waitscope_read_blockers_1_1 IS 'The rows of waitscope_blockers.';
COMMENT ON FUNCTION waitscope_read_blockers IS 'The rows of waitscope_blockers, with the columns of version 1.0.';
COMMENT ON VIEW waitscope_blockers IS 'Who blocked whom: the first waiters of each queue with their blockers, and a count of the rest.';

CREATE FUNCTION waitscope_read_session_waits_1_1(
    OUT session_id int8, OUT pid int4, OUT backend_type text, OUT wait_event_type text, OUT wait_event text,
    OUT calls int8, OUT total_ms float8, OUT max_ms float8, OUT p50_ms float8, OUT p95_ms float8,
    OUT p99_ms float8, OUT histogram int8[], OUT idle_calls int8, OUT idle_ms float8,
    OUT procnumber int4, OUT userid oid, OUT state text,
    OUT idle_in_transaction_calls int8, OUT idle_in_transaction_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_session_waits_1_0' LANGUAGE C PARALLEL RESTRICTED;
CREATE OR REPLACE VIEW waitscope_session_waits AS SELECT * FROM waitscope_read_session_waits_1_1();
COMMENT ON FUNCTION waitscope_read_session_waits_1_1 IS 'The rows of waitscope_session_waits.';
COMMENT ON FUNCTION waitscope_read_session_waits IS 'The rows of waitscope_session_waits, with the columns of version 1.0.';

CREATE FUNCTION waitscope_read_waits_1_1(
    OUT backend_type text, OUT wait_event_type text, OUT wait_event text,
    OUT calls int8, OUT total_ms float8, OUT max_ms float8, OUT p50_ms float8, OUT p95_ms float8,
    OUT p99_ms float8, OUT histogram int8[], OUT idle_calls int8, OUT idle_ms float8,
    OUT idle_in_transaction_calls int8, OUT idle_in_transaction_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_waits_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 100;
CREATE OR REPLACE VIEW waitscope_waits AS SELECT * FROM waitscope_read_waits_1_1();
COMMENT ON FUNCTION waitscope_read_waits_1_1 IS 'The rows of waitscope_waits.';
COMMENT ON FUNCTION waitscope_read_waits IS 'The rows of waitscope_waits, with the columns of version 1.0.';

CREATE FUNCTION waitscope_read_warnings(
    OUT kind text, OUT count int8, OUT last_at timestamptz, OUT message text, OUT first_at timestamptz,
    OUT ongoing bool)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_warnings_1_1' LANGUAGE C PARALLEL RESTRICTED ROWS 5;
CREATE VIEW waitscope_warnings AS SELECT * FROM waitscope_read_warnings();
COMMENT ON FUNCTION waitscope_read_warnings IS 'The rows of waitscope_warnings.';
COMMENT ON VIEW waitscope_warnings IS 'Each way in which the figures are incomplete, and what to do. Ordinarily empty.';
GRANT SELECT ON waitscope_warnings TO PUBLIC;

CREATE FUNCTION waitscope_read_queries(
    OUT dbid oid, OUT datname text, OUT userid oid, OUT usename text, OUT queryid int8, OUT query text,
    OUT executions int8, OUT errors int8, OUT total_ms float8, OUT wait_ms float8, OUT on_cpu_ms float8,
    OUT run_queue_ms float8, OUT p50_ms float8, OUT p95_ms float8, OUT p99_ms float8, OUT max_ms float8,
    OUT worker bool, OUT other bool)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_queries_1_1' LANGUAGE C PARALLEL RESTRICTED;
CREATE VIEW waitscope_queries AS SELECT * FROM waitscope_read_queries();
COMMENT ON FUNCTION waitscope_read_queries IS 'The rows of waitscope_queries.';
COMMENT ON VIEW waitscope_queries IS 'Each query''s executions, errors, time and latency since the last reset.';
GRANT SELECT ON waitscope_queries TO PUBLIC;

-- A window ends at the start of the statement, not of the transaction, so that asking again shows what is new.

CREATE FUNCTION waitscope_load(
    since timestamptz DEFAULT statement_timestamp() - interval '1 hour', until timestamptz DEFAULT statement_timestamp(),
    group_by text[] DEFAULT '{event}', step interval DEFAULT NULL, filter jsonb DEFAULT NULL,
    OUT at timestamptz, OUT interval_ms float8, OUT wait_event_type text, OUT wait_event text,
    OUT queryid int8, OUT query text, OUT datname text, OUT usename text, OUT application_name text,
    OUT client_addr text, OUT backend_type text, OUT session_id int8, OUT pid int4, OUT other bool,
    OUT calls int8, OUT total_ms float8, OUT active_sessions float8, OUT on_cpu_ms float8, OUT run_queue_ms float8,
    OUT in_statement bool, OUT started_at timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_load_1_1' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_load IS 'Who spent how long on what in a window, by any dimensions and in any steps.';

CREATE FUNCTION waitscope_queries_between(
    since timestamptz DEFAULT statement_timestamp() - interval '1 hour', until timestamptz DEFAULT statement_timestamp(),
    filter jsonb DEFAULT NULL,
    OUT dbid oid, OUT datname text, OUT userid oid, OUT usename text, OUT queryid int8, OUT query text,
    OUT executions int8, OUT errors int8, OUT total_ms float8, OUT wait_ms float8, OUT on_cpu_ms float8,
    OUT run_queue_ms float8, OUT p50_ms float8, OUT p95_ms float8, OUT p99_ms float8, OUT max_ms float8,
    OUT worker bool, OUT other bool, OUT started_at timestamptz, OUT at timestamptz, OUT interval_ms float8,
    OUT quantiles_since timestamptz, OUT quantiles_until timestamptz, OUT quantiles_of int8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_queries_between_1_1' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_queries_between IS 'Each query''s executions, errors, time and latency in a window.';

CREATE FUNCTION waitscope_waits_between(
    since timestamptz DEFAULT statement_timestamp() - interval '1 hour', until timestamptz DEFAULT statement_timestamp(),
    OUT backend_type text, OUT wait_event_type text, OUT wait_event text,
    OUT calls int8, OUT total_ms float8, OUT max_ms float8, OUT p50_ms float8, OUT p95_ms float8,
    OUT p99_ms float8, OUT histogram int8[], OUT idle_calls int8, OUT idle_ms float8,
    OUT idle_in_transaction_calls int8, OUT idle_in_transaction_ms float8,
    OUT started_at timestamptz, OUT at timestamptz, OUT interval_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_waits_between_1_1' LANGUAGE C PARALLEL RESTRICTED ROWS 100;
COMMENT ON FUNCTION waitscope_waits_between IS 'The waits that finished in a window, by backend type and event. For pg_read_all_stats.';

CREATE FUNCTION waitscope_objects(
    since timestamptz DEFAULT statement_timestamp() - interval '1 hour', until timestamptz DEFAULT statement_timestamp(),
    filter jsonb DEFAULT NULL,
    OUT datname text, OUT relation oid, OUT relname text, OUT page int8, OUT tuple tid, OUT queryid int8, OUT query text,
    OUT backend_type text, OUT wait_event_type text, OUT wait_event text, OUT calls int8, OUT total_ms float8,
    OUT other bool, OUT dbid oid, OUT started_at timestamptz, OUT at timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_objects_1_1' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_objects IS 'The waits for locks and for data files in a window, by relation, row and query.';

CREATE FUNCTION waitscope_slow(
    since timestamptz DEFAULT statement_timestamp() - interval '1 hour', until timestamptz DEFAULT statement_timestamp(),
    filter jsonb DEFAULT NULL,
    OUT session_id int8, OUT pid int4, OUT execution_id int8, OUT backend_type text, OUT datname text, OUT usename text,
    OUT application_name text, OUT client_addr text, OUT queryid int8, OUT query text, OUT started_at timestamptz,
    OUT elapsed_ms float8, OUT outcome text, OUT on_cpu_ms float8, OUT run_queue_ms float8, OUT more int8,
    OUT wait_event_type text, OUT wait_event text, OUT calls int8, OUT total_ms float8, OUT relname text, OUT tuple tid)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_slow_1_1' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_slow IS 'The slow executions that ended in a window, with a row for each event and CPU*.';

CREATE FUNCTION waitscope_start_trace(pid int4, duration interval DEFAULT '1 min') RETURNS int8
AS 'MODULE_PATHNAME', 'waitscope_start_trace_1_1' LANGUAGE C;
COMMENT ON FUNCTION waitscope_start_trace IS 'Has a process trace for a time, even in mid-statement. Returns its session id.';

CREATE FUNCTION waitscope_stop_trace(pid int4) RETURNS bool
AS 'MODULE_PATHNAME', 'waitscope_stop_trace_1_1' LANGUAGE C;
COMMENT ON FUNCTION waitscope_stop_trace IS 'Returns a process to its own level. Says whether any of its time was left.';

REVOKE EXECUTE ON FUNCTION waitscope_start_trace, waitscope_stop_trace FROM PUBLIC;

-- More names of the wait event timing proposal.

CREATE FUNCTION pg_stat_get_wait_event_timing(pid int4 DEFAULT NULL,
    OUT pid int4, OUT backend_type text, OUT procnumber int4, OUT wait_event_type text, OUT wait_event text, OUT calls int8,
    OUT total_time_ms float8, OUT avg_time_us float8, OUT max_time_us float8, OUT histogram int8[])
RETURNS SETOF record LANGUAGE sql PARALLEL RESTRICTED
BEGIN ATOMIC SELECT * FROM pg_stat_wait_event_timing AS t WHERE $1 IS NULL OR t.pid = $1; END;
COMMENT ON FUNCTION pg_stat_get_wait_event_timing IS 'pg_stat_wait_event_timing of one process, or with null of all.';

CREATE FUNCTION pg_stat_get_wait_event_timing_overflow(pid int4 DEFAULT NULL,
    OUT pid int4, OUT backend_type text, OUT procnumber int4, OUT lwlock_overflow_count int8, OUT flat_overflow_count int8,
    OUT reset_count int8)
RETURNS SETOF record LANGUAGE sql PARALLEL RESTRICTED
BEGIN ATOMIC SELECT * FROM pg_stat_wait_event_timing_overflow AS t WHERE $1 IS NULL OR t.pid = $1; END;
COMMENT ON FUNCTION pg_stat_get_wait_event_timing_overflow IS 'pg_stat_wait_event_timing_overflow of one process, or with null of all.';

CREATE FUNCTION pg_get_backend_wait_event_trace(
    OUT seq int8, OUT timestamp_ns int8, OUT wait_event_type text, OUT wait_event text, OUT duration_us float8,
    OUT query_id int8, OUT depth int4)
RETURNS SETOF record LANGUAGE sql PARALLEL RESTRICTED
BEGIN ATOMIC SELECT * FROM pg_backend_wait_event_trace; END;
COMMENT ON FUNCTION pg_get_backend_wait_event_trace IS 'The rows of pg_backend_wait_event_trace.';

CREATE FUNCTION pg_wait_event_trace_by_statement(procnumber int4,
    OUT bucket text, OUT statement_seq int8, OUT query_id int8, OUT phase text, OUT wait_event_type text,
    OUT wait_event text, OUT calls int8, OUT total_time_us float8)
RETURNS SETOF record LANGUAGE sql STRICT PARALLEL RESTRICTED
BEGIN ATOMIC
    WITH entries AS (
        SELECT t.seq, t.kind, t.execution_id, t.activity, t.wait_event_type, t.wait_event, t.duration_ms,
               min(t.seq) FILTER (WHERE t.kind = 'execution_start') OVER execution AS opened,
               max(t.queryid) OVER execution AS queryid
        FROM (SELECT s.session_id FROM waitscope_sessions AS s
              WHERE s.procnumber = $1 AND s.has_ring ORDER BY s.session_id DESC LIMIT 1) AS owner,
             waitscope_trace(owner.session_id) AS t
        WINDOW execution AS (PARTITION BY t.execution_id))
    SELECT CASE WHEN e.opened IS NOT NULL THEN e.opened::text
                WHEN e.execution_id IS NOT NULL THEN '<unattributed>'
                WHEN e.activity = 'background' THEN '<no-statement>' ELSE '<idle>' END,
           e.opened, CASE WHEN e.opened IS NOT NULL THEN e.queryid END, CASE WHEN e.opened IS NOT NULL THEN 'statement' END,
           e.wait_event_type, e.wait_event, count(*), sum(e.duration_ms) * 1000::float8
    FROM entries AS e WHERE e.kind = 'wait'
    GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY min(e.seq);
END;
COMMENT ON FUNCTION pg_wait_event_trace_by_statement IS 'The waits of pg_get_wait_event_trace(), summed by statement and event.';
