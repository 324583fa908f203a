-- Each starts a background worker whose bgw_type is `type`, and returns its pid, or 0 if it has already gone.
CREATE FUNCTION start_launcher(type bytea DEFAULT 'launcher') RETURNS int AS 'jobs' LANGUAGE C STRICT;
CREATE FUNCTION start_job(sql text, type bytea DEFAULT 'job') RETURNS int AS 'jobs' LANGUAGE C STRICT;

-- The server's name for a built-in wait_event_info, or NULL.
CREATE FUNCTION event_name(event int) RETURNS text AS 'jobs' LANGUAGE C STRICT;
