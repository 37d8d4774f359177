-- Where a run commits, and what it refuses.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
CREATE TABLE original (id int PRIMARY KEY, version int);
INSERT INTO original VALUES (1, 1), (2, 2);
SELECT incsync_create_stream('copy', source_table => 'original', cursor_column => 'version');
CREATE VIEW state AS
SELECT checkpoint, (SELECT count(*) FROM incsync.runs) AS runs, (SELECT count(*) FROM copy) AS copied FROM incsync.status;

-- In a transaction block it is all or nothing, and sees the caller's rows
BEGIN;
INSERT INTO original VALUES (3, 3);
SELECT rows_inserted FROM incsync_run('copy');
SAVEPOINT before;
INSERT INTO original VALUES (4, 4);
SELECT rows_inserted FROM incsync_run('copy');
ROLLBACK TO before;
TABLE state;
ROLLBACK;
TABLE state;

-- A statement that has written, or has locked the destination, keeps the run too
DO $$ BEGIN UPDATE original SET version = 5; PERFORM incsync_run('copy'); END $$;
SELECT status, (SELECT count(*) FROM copy) FROM incsync_run('copy');

-- On its own it commits, whatever the calling statement does next
INSERT INTO original VALUES (3, 6);
SELECT 1 / (rows_inserted - 1) FROM incsync_run('copy');
TABLE state;

-- The result is the record
SELECT stream, status, rows_read, rows_inserted, rows_updated, rows_unchanged, rows_deleted, checkpoint, duration > '0', error_message
FROM incsync_run('copy');
SELECT started_by = current_user, finished_at - started_at = duration, chunks, cursor_from, cursor_to, warnings, error_code
FROM incsync.runs ORDER BY run_id DESC LIMIT 1;
SELECT state, resume_position, last_success_at <= clock_timestamp(), lag > '0', consecutive_failures FROM incsync.status;

-- Options hold for one run
SELECT rows_read FROM incsync_run('copy', options => '{"lookback": 1}');
SELECT rows_read FROM incsync_run('copy');

-- Refusals leave no record
SELECT incsync_run('copy', options => '{"destination": "original"}');
SELECT incsync_run('kopy');
SELECT incsync_run(NULL);
BEGIN READ ONLY;
SELECT incsync_run('copy');
ROLLBACK;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT incsync_run('copy');
ROLLBACK;
TABLE state;

-- A change in the source's columns is reported until it is accepted
SELECT incsync_alter_stream('copy', '{"on_schema_change": "ignore"}');
ALTER TABLE original ADD note text;
SELECT status FROM incsync_run('copy');
SELECT incsync_alter_stream('copy', '{}');
SELECT status FROM incsync_run('copy');

-- A trigger cannot turn the run on itself
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE TG_ARGV[0]; RETURN NEW; END $$;
UPDATE original SET version = 7;
CREATE TRIGGER meddle BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION meddle($$SELECT incsync_run('copy')$$);
SELECT incsync_run('copy');
CREATE OR REPLACE TRIGGER meddle BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION meddle($$SELECT incsync.writing_row(true, 'x'::text)$$);
SELECT incsync_run('copy');
SELECT state, consecutive_failures FROM incsync.status;

SELECT incsync_drop_stream('copy');
DROP VIEW state;
DROP TABLE original, copy;
DROP FUNCTION meddle;
