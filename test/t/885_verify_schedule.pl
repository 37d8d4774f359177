# Option verify_schedule: differences are found and mended with nobody calling anything.
use strict;
use warnings;

use IncsyncTest qw(sql try_sql wait_for run_stream start_in_background);
use ModeTest    qw(:all);
use Test::More;

my ($source, $destination) = start_mode_pair("shared_preload_libraries = 'incsync'", 'max_worker_processes = 12', 'incsync.max_workers = 1');
my $records = "incsync.runs WHERE started_by = 'verify_schedule'";

sub make_table
{
	sql($source, "CREATE TABLE src.t (id int PRIMARY KEY, n int, c bigint); @{[ stamp('src.t') ]} INSERT INTO src.t SELECT n, n FROM generate_series(1, 2000) n");
}

with_modes('a row that is changed behind its back', 'cursor', 'log', sub {
	make_table();
	add_group('"deletes": "hard"');
	run_stream($destination, 'g');
	my $listener = $destination->background_psql('postgres');
	$listener->query_safe('LISTEN incsync');
	sql($destination, q(UPDATE dst.t SET n = -1 WHERE id = 7; SELECT incsync_alter_stream('g', '{"verify_schedule": "1s"}')));
	wait_for($destination, "EXISTS (SELECT FROM $records)");
	is(sql($destination, "SELECT status, verification->'different', verification->'sample_keys' FROM $records ORDER BY run_id LIMIT 1"), 'failed|1|["different (id)=(7)"]', 'is found');
	like(sql($destination, "SELECT verified_at, consecutive_failures, reason FROM incsync.status WHERE stream = 'g'"), qr/^\|0\|.*verification of "g\/src.t" has failed: the copy differs in 1 row$/, 'and shown');
	like($listener->query('SELECT'), qr/"verification" : \{(?!.*sample_keys).*"different": 1/, 'and announced, without its key');
	$listener->quit;

	sql($destination, q(INSERT INTO dst.t VALUES (-5); DELETE FROM dst.t WHERE id = 9; SELECT incsync_alter_stream('g', '{"verify_repair": true}')));
	wait_for($destination, "verified_at IS NOT NULL AND reason NOT LIKE '%verification%' FROM incsync.status WHERE stream = 'g'");
	wait_for($destination, 'NOT EXISTS (SELECT FROM dst.t WHERE id < 0 OR n < 0)');
	is_synced('t', 'and mended');
});

with_modes_here('live writes', 'cursor', 'full', 'log', sub {
	my ($mode) = @_;
	make_table();
	add_stream('t', qq("deletes": "hard", "verify_schedule": "1s", "schedule": "@{[ $mode eq 'full' ? '1s' : 'continuous' ]}"));
	my $stop = start_in_background($source, <<~'SQL');
		DO $$BEGIN
			FOR i IN 1 .. 100000 LOOP
				EXIT WHEN EXISTS (SELECT FROM src.t WHERE id = 0);
				UPDATE src.t SET n = n + 1 WHERE id IN (1, i % 2000 + 1);
				INSERT INTO src.t VALUES (2000 + i);
				DELETE FROM src.t WHERE id = 1950 + i;
				COMMIT;
				PERFORM pg_sleep(0.002);
			END LOOP;
		END$$
		SQL
	wait_for($destination, "count(*) >= 2 FROM $records");
	sql($source, 'INSERT INTO src.t VALUES (0)');
	$stop->();
	is(sql($destination, "SELECT string_agg(error_message || verification, ' ') FROM $records AND status <> 'succeeded'"), '', 'raise no alarm');
});

with_modes_here('a slow comparison', 'cursor', sub {
	sql($source, <<~'SQL');
		CREATE TABLE src.base (id int PRIMARY KEY, c bigint); INSERT INTO src.base VALUES (1, 1);
		CREATE FUNCTION src.gate() RETURNS bool LANGUAGE sql AS $$SELECT CASE WHEN current_query() ~ 'sum\(hash\)' THEN pg_advisory_xact_lock_shared(1) IS NOT NULL ELSE true END$$;
		CREATE VIEW src.t AS SELECT * FROM src.base WHERE src.gate();
		SQL
	add_stream('t', '"upsert_key": "id"');
	run_stream($destination, 't');
	my $gate = $source->background_psql('postgres');
	$gate->query_safe('SELECT pg_advisory_lock(1)');
	sql($destination, q(SELECT incsync_alter_stream('t', '{"verify_schedule": "1s", "schedule": "1s"}')));
	wait_for($source, "EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
	sql($source, 'INSERT INTO src.base VALUES (2, 2)');
	wait_for($destination, 'count(*) = 2 FROM dst.t');
	is(sql($destination, "SELECT count(*) FROM $records"), 0, 'does not hold up the runs, even with one worker');
	sql($source, 'SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted');
	wait_for($destination, "EXISTS (SELECT FROM $records)");
	$gate->quit;
	like(sql($destination, "SELECT status, error_message FROM $records ORDER BY run_id LIMIT 1"), qr/^failed\|.*terminating connection/, 'and its error is recorded');

	my $alter = sub { (try_sql($destination, "SELECT incsync_alter_stream('t', '{$_[0]}')"))[1] };
	like($alter->('"verify_schedule": "often"'), qr/invalid schedule/, 'a bad schedule is refused');
	like($alter->('"mode": "full", "write_mode": "append", "destination": "dst.other"'), qr/verify_schedule with snapshots/, 'and so are snapshots');
});

done_testing();
