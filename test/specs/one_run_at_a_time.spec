# A second run, or a change of the stream, waits for the first run to commit.

setup
{
	SET client_min_messages = warning;
	CREATE TABLE original (id int PRIMARY KEY, version int);
	INSERT INTO original VALUES (1, 1), (2, 2);
	DO $$ BEGIN PERFORM incsync_create_stream('copy', NULL, 'original', cursor_column => 'version'); END $$;
}

teardown
{
	DO $$ BEGIN PERFORM incsync_drop_stream(name) FROM incsync.streams; END $$;
	DROP TABLE original, copy;
}

session first
setup { SET client_min_messages = warning; BEGIN; }
step run { SELECT rows_read, rows_inserted FROM incsync_run('copy'); }
step drop { SELECT incsync_drop_stream('copy'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { SET client_min_messages = warning; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM copy; }
step run_too { SELECT rows_read, rows_inserted FROM incsync_run('copy'); }
step reset { SELECT incsync_reset('copy'); }
step end { COMMIT; }
step status { SELECT state, checkpoint FROM incsync.status; }

permutation run run_too commit status
permutation run run_too rollback status
permutation run reset commit status
permutation drop run_too commit status
permutation snapshot run commit reset end status
