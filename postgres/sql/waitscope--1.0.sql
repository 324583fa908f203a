\echo Use "CREATE EXTENSION waitscope" to load this file. \quit

-- Each view reads one function. The functions hide what the current user may not see.

CREATE FUNCTION waitscope_read_info(
    OUT source text, OUT reason text, OUT clock text, OUT segment text, OUT segment_id text,
    OUT format_version int4, OUT server_version text, OUT data_directory text, OUT query_ids text,
    OUT running bool, OUT created_at timestamptz, OUT at timestamptz, OUT reset_at timestamptz,
    OUT crash_restarts int8, OUT memory_bytes int8, OUT max_memory_bytes int8, OUT ring_bytes int8,
    OUT max_queries int8, OUT history_seconds int8,
    OUT sessions_refused int8, OUT rings_refused int8, OUT orphans_reused int8, OUT no_space int8,
    OUT lock_timeouts int8, OUT overflow_waits int8, OUT overflow_totals int8, OUT unended_waits int8,
    OUT ring_wraps int8, OUT queries_folded int8, OUT names_dropped int8, OUT history_gaps int8,
    OUT blockers_dropped int8, OUT sessions_died int8, OUT blocker_lookups int8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_info_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 1;
CREATE VIEW waitscope_info AS SELECT * FROM waitscope_read_info();
COMMENT ON FUNCTION waitscope_read_info IS 'The rows of waitscope_info.';
COMMENT ON VIEW waitscope_info IS 'The segment: where waits come from, its memory, and a counter for each kind of loss.';

CREATE FUNCTION waitscope_read_sessions(
    OUT session_id int8, OUT pid int4, OUT procnumber int4, OUT leader_pid int4, OUT leader_session_id int8,
    OUT backend_type text, OUT dbid oid, OUT datname text, OUT userid oid, OUT usename text,
    OUT application_name text, OUT capture text, OUT state text, OUT started_at timestamptz,
    OUT ended_at timestamptz, OUT wait_event_type text, OUT wait_event text, OUT waiting_ms float8,
    OUT activity text, OUT detail text, OUT execution_id int8, OUT queryid int8, OUT elapsed_ms float8,
    OUT has_ring bool, OUT resets int8, OUT overflow_waits int8, OUT lwlock_overflow_waits int8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_sessions_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 100;
CREATE VIEW waitscope_sessions AS SELECT * FROM waitscope_read_sessions();
COMMENT ON FUNCTION waitscope_read_sessions IS 'The rows of waitscope_sessions.';
COMMENT ON VIEW waitscope_sessions IS 'Each process that collects, and each that has left an orphan, with its wait in progress.';

CREATE FUNCTION waitscope_read_session_waits(
    OUT session_id int8, OUT pid int4, OUT backend_type text, OUT wait_event_type text, OUT wait_event text,
    OUT calls int8, OUT total_ms float8, OUT max_ms float8, OUT p50_ms float8, OUT p95_ms float8,
    OUT p99_ms float8, OUT histogram int8[], OUT idle_calls int8, OUT idle_ms float8,
    OUT procnumber int4, OUT userid oid, OUT state text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_session_waits_1_0' LANGUAGE C PARALLEL RESTRICTED;
CREATE VIEW waitscope_session_waits AS SELECT * FROM waitscope_read_session_waits();
COMMENT ON FUNCTION waitscope_read_session_waits IS 'The rows of waitscope_session_waits.';
COMMENT ON VIEW waitscope_session_waits IS 'Finished waits by session and event, since that session was last reset.';

CREATE FUNCTION waitscope_read_waits(
    OUT backend_type text, OUT wait_event_type text, OUT wait_event text,
    OUT calls int8, OUT total_ms float8, OUT max_ms float8, OUT p50_ms float8, OUT p95_ms float8,
    OUT p99_ms float8, OUT histogram int8[], OUT idle_calls int8, OUT idle_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_waits_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 100;
CREATE VIEW waitscope_waits AS SELECT * FROM waitscope_read_waits();
COMMENT ON FUNCTION waitscope_read_waits IS 'The rows of waitscope_waits.';
COMMENT ON VIEW waitscope_waits IS 'Finished waits by backend type and event, of past and present sessions. For pg_read_all_stats.';

CREATE FUNCTION waitscope_trace(session_id int8,
    OUT seq int8, OUT started_at timestamptz, OUT kind text, OUT wait_event_type text, OUT wait_event text,
    OUT duration_ms float8, OUT execution_id int8, OUT queryid int8, OUT nested_queryid int8, OUT depth int4,
    OUT detail text, OUT activity text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_trace_1_0' LANGUAGE C STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_trace IS 'The waits and markers in one session''s ring, live or orphaned, oldest first.';

CREATE FUNCTION waitscope_executions(session_id int8,
    OUT execution_id int8, OUT queryid int8, OUT started_at timestamptz, OUT elapsed_ms float8,
    OUT wait_ms float8, OUT outcome text, OUT cpu_ms float8, OUT waits int8, OUT lost_waits int8, OUT lost_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_executions_1_0' LANGUAGE C STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_executions IS 'The executions in one session''s ring, and the one in progress.';

CREATE FUNCTION waitscope_read_query_waits(
    OUT dbid oid, OUT userid oid, OUT queryid int8, OUT query text, OUT worker bool, OUT other bool,
    OUT executions int8, OUT wait_event_type text, OUT wait_event text, OUT calls int8, OUT total_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_query_waits_1_0' LANGUAGE C PARALLEL RESTRICTED;
CREATE VIEW waitscope_query_waits AS SELECT * FROM waitscope_read_query_waits();
COMMENT ON FUNCTION waitscope_read_query_waits IS 'The rows of waitscope_query_waits.';
COMMENT ON VIEW waitscope_query_waits IS 'Where each query''s time went: a row for each event, and one for CPU*.';

CREATE FUNCTION waitscope_read_history(
    OUT at timestamptz, OUT wait_event_type text, OUT wait_event text, OUT calls int8,
    OUT active_sessions float8, OUT interval_ms float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_history_1_0' LANGUAGE C PARALLEL RESTRICTED ROWS 10000;
CREATE VIEW waitscope_history AS SELECT * FROM waitscope_read_history();
COMMENT ON FUNCTION waitscope_read_history IS 'The rows of waitscope_history.';
COMMENT ON VIEW waitscope_history IS 'Active sessions by event in each second, from exact times. For pg_read_all_stats.';

CREATE FUNCTION waitscope_read_blockers(
    OUT session_id int8, OUT pid int4, OUT blocker_session_id int8, OUT blocker_pid int4,
    OUT blocker_state text, OUT blocker_query text, OUT locktype text, OUT mode text, OUT relation oid,
    OUT started_at timestamptz, OUT duration_ms float8, OUT ongoing bool, OUT dbid oid, OUT userid oid,
    OUT query text, OUT detail text, OUT blocker_xid xid, OUT blocker_userid oid, OUT blocker_application_name text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'waitscope_blockers_1_0' LANGUAGE C PARALLEL RESTRICTED;
CREATE VIEW waitscope_blockers AS SELECT * FROM waitscope_read_blockers();
COMMENT ON FUNCTION waitscope_read_blockers IS 'The rows of waitscope_blockers.';
COMMENT ON VIEW waitscope_blockers IS 'Who blocked whom: a row for each long lock wait and each of its blockers.';

CREATE FUNCTION waitscope_session_id() RETURNS int8
AS 'MODULE_PATHNAME', 'waitscope_session_id_1_0' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION waitscope_session_id IS 'This backend''s session, or null if it has never collected.';

CREATE FUNCTION waitscope_reset(pid int4 DEFAULT NULL) RETURNS bool
AS 'MODULE_PATHNAME', 'waitscope_reset_1_0' LANGUAGE C;
COMMENT ON FUNCTION waitscope_reset IS 'Resets one session''s statistics; null is one''s own. Returns whether it had any.';

CREATE FUNCTION waitscope_reset_all() RETURNS void
AS 'MODULE_PATHNAME', 'waitscope_reset_all_1_0' LANGUAGE C;
COMMENT ON FUNCTION waitscope_reset_all IS 'Resets every session''s statistics, the cluster totals and the query totals.';

CREATE FUNCTION waitscope_sweep() RETURNS int8
AS 'MODULE_PATHNAME', 'waitscope_sweep_1_0' LANGUAGE C;
COMMENT ON FUNCTION waitscope_sweep IS 'Frees the orphans of ended sessions for reuse, and returns how many.';

-- The names of the wait event timing proposal on pgsql-hackers. Function bodies are parsed now, so they do not
-- depend on search_path.

CREATE VIEW pg_stat_wait_event_timing AS
SELECT pid, backend_type, procnumber, wait_event_type, wait_event, calls, total_ms AS total_time_ms,
       total_ms * 1000::float8 / calls::float8 AS avg_time_us, max_ms * 1000::float8 AS max_time_us, histogram
FROM waitscope_session_waits WHERE state = 'live';
COMMENT ON VIEW pg_stat_wait_event_timing IS 'waitscope_session_waits of live sessions, under the proposal''s names.';

CREATE VIEW pg_stat_wait_event_timing_overflow AS
SELECT pid, backend_type, procnumber, lwlock_overflow_waits AS lwlock_overflow_count,
       overflow_waits - lwlock_overflow_waits AS flat_overflow_count, resets AS reset_count
FROM waitscope_sessions WHERE state = 'live';
COMMENT ON VIEW pg_stat_wait_event_timing_overflow IS 'The waits in each live session''s overflow row, and how often it was reset.';

CREATE VIEW pg_wait_event_timing_histogram_buckets AS
WITH edges AS (
    SELECT i, ns, CASE WHEN i < 10 THEN (1::int8 << i)::text || 'us'
                       WHEN i < 20 THEN (1::int8 << (i - 10))::text || 'ms'
                       ELSE (1::int8 << (i - 20))::text || 's' END AS label
    FROM generate_series(0, 30) AS i, LATERAL (SELECT 1::int8 << (i + 10) AS ns) AS edge)
SELECT coalesce(upper.i, 31) AS bucket_idx, coalesce(lower.ns, 0) AS lower_ns, upper.ns AS upper_ns,
       coalesce(lower.label || '-' || upper.label, '<' || upper.label, '>=' || lower.label) AS label
FROM edges AS lower FULL JOIN edges AS upper ON upper.i = lower.i + 1
ORDER BY 1;
COMMENT ON VIEW pg_wait_event_timing_histogram_buckets IS 'The edges of histogram[bucket_idx + 1]. Labels round 1,024 to 1,000.';

CREATE FUNCTION pg_get_wait_event_trace(procnumber int4,
    OUT owner_pid int4, OUT seq int8, OUT timestamp_ns int8, OUT wait_event_type text, OUT wait_event text,
    OUT duration_us float8, OUT query_id int8, OUT depth int4)
RETURNS SETOF record LANGUAGE sql STRICT PARALLEL RESTRICTED
BEGIN ATOMIC
    SELECT owner.pid, t.seq, (extract(epoch FROM t.started_at) * 1000000000::numeric)::int8,
           coalesce(t.wait_event_type, 'Query'),
           CASE t.kind WHEN 'wait' THEN t.wait_event
                       WHEN 'execution_start' THEN 'QueryStart' WHEN 'execution_end' THEN 'QueryEnd'
                       WHEN 'nested_start' THEN 'ExecStart' WHEN 'nested_end' THEN 'ExecEnd'
                       WHEN 'commit' THEN 'TxnCommit' WHEN 'abort' THEN 'TxnAbort' ELSE 'Idle' END,
           coalesce(t.duration_ms * 1000::float8, 0::float8), t.queryid, t.depth
    FROM (SELECT s.session_id, s.pid FROM waitscope_sessions AS s
          WHERE s.procnumber = pg_get_wait_event_trace.procnumber AND s.has_ring
          ORDER BY s.session_id DESC LIMIT 1) AS owner,
         waitscope_trace(owner.session_id) AS t
    WHERE t.kind IN ('wait', 'execution_start', 'execution_end', 'nested_start', 'nested_end',
                     'commit', 'abort', 'idle', 'idle_in_transaction');
END;
COMMENT ON FUNCTION pg_get_wait_event_trace IS 'The ring of the latest session that traced under a process number, live or orphaned.';

CREATE VIEW pg_backend_wait_event_trace AS
SELECT t.seq, t.timestamp_ns, t.wait_event_type, t.wait_event, t.duration_us, t.query_id, t.depth
FROM waitscope_sessions AS s, pg_get_wait_event_trace(s.procnumber) AS t
WHERE s.session_id = waitscope_session_id() AND s.has_ring;
COMMENT ON VIEW pg_backend_wait_event_trace IS 'This backend''s ring, under the proposal''s names.';

CREATE FUNCTION pg_stat_reset_wait_event_timing(pid int4 DEFAULT NULL) RETURNS void LANGUAGE sql
BEGIN ATOMIC SELECT waitscope_reset(pid); END;
COMMENT ON FUNCTION pg_stat_reset_wait_event_timing IS 'Another name for waitscope_reset().';

-- These two do not call their namesakes, so that granting one is enough.
CREATE FUNCTION pg_stat_reset_wait_event_timing_all() RETURNS void
AS 'MODULE_PATHNAME', 'waitscope_reset_all_1_0' LANGUAGE C;
COMMENT ON FUNCTION pg_stat_reset_wait_event_timing_all IS 'Another name for waitscope_reset_all().';

CREATE FUNCTION pg_stat_clear_orphaned_wait_event_rings() RETURNS int8
AS 'MODULE_PATHNAME', 'waitscope_sweep_1_0' LANGUAGE C;
COMMENT ON FUNCTION pg_stat_clear_orphaned_wait_event_rings IS 'Another name for waitscope_sweep().';

GRANT SELECT ON
    waitscope_info, waitscope_sessions, waitscope_session_waits, waitscope_waits, waitscope_query_waits,
    waitscope_history, waitscope_blockers, pg_stat_wait_event_timing, pg_stat_wait_event_timing_overflow,
    pg_wait_event_timing_histogram_buckets, pg_backend_wait_event_trace
TO PUBLIC;

REVOKE EXECUTE ON FUNCTION
    waitscope_reset_all, waitscope_sweep, pg_stat_reset_wait_event_timing_all, pg_stat_clear_orphaned_wait_event_rings
FROM PUBLIC;
