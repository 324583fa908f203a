CREATE OR REPLACE FUNCTION hook_owner() RETURNS text AS 'hook_owner' LANGUAGE C;
CREATE OR REPLACE FUNCTION executor_is_hooked() RETURNS bool AS 'hook_owner' LANGUAGE C;
