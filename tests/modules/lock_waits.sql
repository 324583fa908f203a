CREATE FUNCTION wait_for_transaction(xid, difference text) RETURNS void AS 'lock_waits' LANGUAGE C STRICT;
CREATE FUNCTION hold_lock_manager(partitions bool) RETURNS void AS 'lock_waits' LANGUAGE C STRICT;
