CREATE FUNCTION bench_set_latch(waits int) RETURNS void AS 'bench_waits' LANGUAGE C STRICT;
CREATE FUNCTION bench_lwlock_storm(turns int) RETURNS void AS 'bench_waits' LANGUAGE C STRICT;
