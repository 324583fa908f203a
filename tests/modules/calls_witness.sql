CREATE FUNCTION calls_witness_tally(
    place int,
    OUT wait_event_type text, OUT wait_event text, OUT chained_calls int8, OUT calls int8, OUT ns int8,
    OUT silent_calls int8, OUT silent_ns int8, OUT silent_slow_calls int8
) AS 'calls_witness' LANGUAGE C STRICT;

CREATE VIEW calls_witness AS
SELECT tally.* FROM generate_series(0, 511) place, calls_witness_tally(place) tally WHERE wait_event IS NOT NULL;
