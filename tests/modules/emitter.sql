-- An event is a wait_event_info. A client backend waits for these two only when it is told to.
CREATE FUNCTION emitter_nested_event() RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN x'07000000'::int;  -- Extension:Extension
CREATE FUNCTION emitter_event() RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN x'09000000'::int;  -- Timeout:BaseBackupThrottle

-- `count` waits, each a sleep of that many microseconds or, with 0, a system call that returns at once.
CREATE FUNCTION emit(event int, count int DEFAULT 1, microseconds int DEFAULT 0) RETURNS void
AS 'emitter' LANGUAGE C STRICT PARALLEL SAFE;

-- The same in a background worker of type "emitter", which may connect to a database. Returns when it has exited.
CREATE FUNCTION emit_in_worker(event int, count int, connects bool) RETURNS void AS 'emitter' LANGUAGE C STRICT;

-- One wait, with an error before its end. An end with no begin.
CREATE FUNCTION emit_and_fail(event int) RETURNS void AS 'emitter' LANGUAGE C STRICT;
CREATE FUNCTION emit_end_only() RETURNS void AS 'emitter' LANGUAGE C;

-- Register a name, and return its event. Custom events need PostgreSQL 17.
CREATE FUNCTION emitter_tranche(name text) RETURNS int AS 'emitter' LANGUAGE C STRICT;
CREATE FUNCTION emitter_custom_event(name text) RETURNS int AS 'emitter' LANGUAGE C STRICT;

-- Shows an event in pg_stat_activity until the next wait, without calling any hook. Returns this backend's pid.
CREATE FUNCTION emitter_report(event int) RETURNS int AS 'emitter' LANGUAGE C STRICT;

-- The second consumer, if the module is preloaded: count this backend's waits for `event` from zero, and wait for
-- `nested` inside their hooks.
CREATE FUNCTION emitter_watch(event int, nested int DEFAULT 0) RETURNS void AS 'emitter' LANGUAGE C STRICT;
CREATE FUNCTION emitter_watched_calls() RETURNS int8 AS 'emitter' LANGUAGE C;
