CREATE EXTENSION waitscope;
\pset format unaligned
SELECT source <> 'none' AS collects, reason IS NULL AS has_no_complaint FROM waitscope_info;
-- Three sleeps are three waits: of the session, in its ring, and of their query.
SET waitscope.capture = trace;
SELECT count(pg_sleep(0.01)) FROM generate_series(1, 3);
SELECT calls >= 3 AS counted, total_ms > 25 AS timed
FROM waitscope_session_waits WHERE pid = pg_backend_pid() AND wait_event = 'PgSleep';
SELECT count(*) >= 3 AS traced FROM waitscope_trace(waitscope_session_id()) WHERE wait_event = 'PgSleep';
SELECT query, executions FROM waitscope_query_waits WHERE wait_event = 'PgSleep';
-- The worker puts them into history.
SET client_min_messages = warning;
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        EXIT WHEN EXISTS (SELECT FROM waitscope_load(until => clock_timestamp()) WHERE wait_event = 'PgSleep');
        PERFORM pg_sleep(0.1);
    END LOOP;
END $$;
SELECT total_ms > 0 AS recorded FROM waitscope_load() WHERE wait_event = 'PgSleep';
