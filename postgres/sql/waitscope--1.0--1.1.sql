-- From 1.0 to 1.1. A new installation runs this too, after the script of 1.0.
--
-- Users' views depend on what 1.0 made, so nothing is dropped: functions are added, and columns are appended with
-- CREATE OR REPLACE VIEW.

\echo Use "ALTER EXTENSION waitscope UPDATE TO '1.1'" to load this file. \quit
