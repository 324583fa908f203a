CREATE FUNCTION large_block_is_mapped() RETURNS bool AS 'large_block' LANGUAGE C;
