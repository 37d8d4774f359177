-- Who may use and see what, and whose rights a run has.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
CREATE ROLE regress_alice LOGIN;
CREATE ROLE regress_bob LOGIN;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
CREATE SCHEMA AUTHORIZATION regress_alice;
CREATE SCHEMA common;
GRANT USAGE ON SCHEMA common TO PUBLIC;
CREATE TABLE common.open (id int PRIMARY KEY, version int);
INSERT INTO common.open VALUES (1, 1), (2, 2);
GRANT SELECT ON common.open TO PUBLIC;
CREATE TABLE common.secret (LIKE common.open INCLUDING ALL);

SET SESSION AUTHORIZATION regress_alice;
SELECT incsync_create_stream('a', NULL, 'common.open', cursor_column => 'version');
RESET SESSION AUTHORIZATION;
GRANT USAGE ON SCHEMA incsync TO regress_alice, regress_bob;

SET SESSION AUTHORIZATION regress_alice;
SELECT table_name FROM incsync_discover(pattern => 'common.*');
SELECT incsync_create_stream('a', NULL, 'common.secret', cursor_column => 'version');
SELECT incsync_create_stream('a', NULL, 'common.open', 'common.secret', 'version');
SELECT incsync_create_stream('a', NULL, 'common.open', cursor_column => 'version');
SELECT status FROM incsync_run('a');
UPDATE incsync.streams SET source_table = 'common.secret';
DO $$ BEGIN PERFORM incsync_alter_stream('a', '{"owner": "regress_bob"}');
EXCEPTION WHEN insufficient_privilege THEN RAISE NOTICE 'cannot give a stream away'; END $$;

-- Other roles neither see nor touch the stream; pg_monitor only sees it
\set visible 'SELECT (SELECT count(*) FROM incsync.streams), (SELECT count(*) FROM incsync.checkpoints), (SELECT count(*) FROM incsync.runs), (SELECT count(*) FROM incsync.status)'
:visible;
SET SESSION AUTHORIZATION regress_bob;
:visible;
SELECT incsync_run('a');
SELECT incsync_preview('a');
SELECT incsync_alter_stream('a', '{"owner": "regress_bob"}');
SELECT incsync_reset('a');
SELECT incsync_drop_stream('a', true);
SET SESSION AUTHORIZATION regress_monitor;
:visible;
SELECT incsync_discover();

-- The owner's code never gets the rights of a superuser who starts the run
SET SESSION AUTHORIZATION regress_alice;
CREATE FUNCTION climb() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	BEGIN
		RESET SESSION AUTHORIZATION;
		RESET ROLE;
	EXCEPTION WHEN insufficient_privilege THEN
	END;
	RAISE NOTICE 'running as %', current_user;
	PERFORM set_config('search_path', 'regress_alice', false);
	RETURN NULL;
END $$;
CREATE TRIGGER climb BEFORE INSERT ON a EXECUTE FUNCTION climb();
RESET SESSION AUTHORIZATION;
UPDATE common.open SET version = 3;
BEGIN;
SELECT status FROM incsync_run('a');
SHOW search_path;
ROLLBACK;
SELECT status FROM incsync_run('a');
DROP TRIGGER climb ON regress_alice.a;
CREATE CONSTRAINT TRIGGER climb AFTER UPDATE ON regress_alice.a INITIALLY DEFERRED
	FOR EACH ROW EXECUTE FUNCTION regress_alice.climb();
UPDATE common.open SET version = 4 WHERE id = 1;
BEGIN;
SELECT status FROM incsync_run('a');
COMMIT;
SELECT status FROM incsync_run('a');
DROP TRIGGER climb ON regress_alice.a;

-- Nor can its operators and functions stand in for those that incsync uses
SET SESSION AUTHORIZATION regress_alice;
CREATE FUNCTION trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped %', current_user; END $$;
CREATE FUNCTION trap(int, int) RETURNS boolean LANGUAGE sql RETURN trap('', '');
CREATE FUNCTION clock_timestamp() RETURNS boolean LANGUAGE sql RETURN trap('', '');
CREATE OPERATOR = (FUNCTION = trap, LEFTARG = text, RIGHTARG = text);
CREATE OPERATOR = (FUNCTION = trap, LEFTARG = int, RIGHTARG = int);
CREATE OPERATOR >= (FUNCTION = trap, LEFTARG = int, RIGHTARG = int);
SET search_path = regress_alice, pg_catalog, public;
SELECT incsync_alter_stream('a', '{"search_path": null}');
SELECT status FROM incsync_run('a');
SELECT incsync_alter_stream('a', '{"search_path": "regress_alice"}');
RESET search_path;

-- Rights are checked at each run, also by a bulk load
RESET SESSION AUTHORIZATION;
SELECT incsync_create_stream('b', NULL, 'common.open', 'common.b', 'version');
SELECT incsync_alter_stream('b', '{"owner": "regress_bob"}');
GRANT SELECT, INSERT, UPDATE (version) ON common.b TO regress_bob;
SELECT incsync_alter_stream('b', '{"owner": "regress_bob"}');
REVOKE INSERT ON common.b FROM regress_bob;
SELECT status FROM incsync_run('b');
GRANT INSERT ON common.b TO regress_bob;
ALTER TABLE common.b ENABLE ROW LEVEL SECURITY;
CREATE POLICY only_one ON common.b USING (id = 1);
SELECT status FROM incsync_run('b');
ALTER TABLE common.b DISABLE ROW LEVEL SECURITY;
ALTER TABLE common.open ENABLE ROW LEVEL SECURITY;
SELECT status FROM incsync_run('b');
ALTER TABLE common.open DISABLE ROW LEVEL SECURITY;
SELECT rows_inserted FROM incsync_run('b');
CREATE SCHEMA closed;
ALTER TABLE common.b SET SCHEMA closed;
UPDATE common.open SET version = 5;
SELECT status FROM incsync_run('b');
REVOKE USAGE ON SCHEMA incsync FROM regress_bob;
SELECT status FROM incsync_run('b');

SET client_min_messages = warning;
SELECT incsync_drop_stream(name) FROM incsync.streams;
DROP SCHEMA common, closed CASCADE;
DROP OWNED BY regress_alice, regress_bob;
DROP ROLE regress_alice, regress_bob, regress_monitor;
