# How a run commits, waits, fails and is cancelled.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($src, $dst) = start_pair('max_worker_processes = 2', 'max_logical_replication_workers = 0', 'deadlock_timeout = 100ms');
sql($src, 'CREATE SCHEMA src; CREATE TABLE src.t (id int PRIMARY KEY, c int);
	INSERT INTO src.t SELECT n, n FROM generate_series(1, 100) n; ANALYZE src.t');
create_stream($dst, "'remote'", 't', q{options => '{"chunk_rows": 10}'});

sub start_over
{
	sql($dst, "TRUNCATE dst.t; SELECT incsync_reset('t')");
}

sub last_run
{
	return sql($dst, 'SELECT status, rows_inserted, (SELECT count(*) FROM dst.t) FROM incsync.runs ORDER BY run_id DESC LIMIT 1');
}

# Holds a run in its fourth chunk, and returns its messages after something happened to it.
sub interfere
{
	my ($action, $statements) = @_;
	start_over();
	my ($reached, $open) = gate_on_table($dst, 'dst.t', 'NEW.id = 35');
	my $run = start_in_background($dst, $statements // "SELECT incsync_run('t')", 'caller');
	$reached->();
	$action->();
	$open->();
	return ($run->())[1];
}

sub signal_process
{
	my ($function, $application) = @_;
	sql($dst, "SELECT $function(pid) FROM pg_stat_activity WHERE application_name = '$application'");
	wait_for($dst, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'incsync worker')");
}

interfere(sub {
	is(last_run(), 'running|30|30', 'the record and finished chunks are committed as the run goes');
	is(sql($dst, 'SELECT state, resume_position FROM incsync.status'), 'running|30', 'the status shows the run');
	is(sql($dst, 'SELECT stream, chunks, rows_read, rows_estimated, percent, rows_per_second > 0, time_left IS NOT NULL FROM incsync.progress'),
		't|3|40|100|40|t|t', 'so does the progress view');
});
is(sql($dst, 'SELECT count(*) FROM incsync.progress'), 0, 'until it ends');

interfere(sub {
	is(sql($dst, 'SELECT state, chunks, (SELECT count(*) FROM dst.t) FROM incsync.status JOIN incsync.progress USING (stream)'),
		'running|3|0', 'a run in a transaction shows its progress, and no rows');
}, [ 'BEGIN', "SELECT incsync_run('t')", 'ROLLBACK' ]);
is(sql($dst, 'SELECT checkpoint, resume_position, (SELECT count(*) FROM dst.t) FROM incsync.status'), '||0', 'ROLLBACK undoes it');

like(interfere(sub { signal_process('pg_cancel_backend', 'caller') }), qr/ERROR: +canceling statement/, 'cancelling the caller');
is(last_run(), 'cancelled|30|30', 'cancels the run');
like(run_stream($dst, 't'), qr/resuming after 30 rows/, 'and the next one resumes');
same_rows($src, 'src.t', $dst, 'dst.t', 'with nothing lost');

interfere(sub { signal_process('pg_terminate_backend', 'caller') });
is(last_run(), 'cancelled|30|30', 'so does terminating the caller');

like(interfere(sub { signal_process('pg_terminate_backend', 'incsync') }), qr/ERROR: +terminating background worker/,
	'terminating the worker is an error in the caller');
is(last_run(), 'interrupted|30|30', 'and is recorded');

like(interfere(sub { $src->restart }, q{SELECT incsync_run('t', options => '{"retries": 0}')}), qr/ERROR: .*source "remote"/,
	'without retries, a lost connection is an error');
is(last_run(), 'failed|40|40', 'after the chunk that had arrived');

like(interfere(sub { }, [ "SET lock_timeout = '1h'", 'SET default_transaction_isolation = serializable', "SELECT incsync_run('t')" ]),
	qr/100 inserted/, "a worker does not depend on the caller's isolation level");

subtest 'a deadlock through the caller' => sub {
	start_over();
	my (undef, $err) = try_sql($dst, "SELECT pg_advisory_lock(42); SELECT incsync_run('t')");
	like($err, qr/ERROR: +deadlock detected/, 'is detected');
	like(last_run(), qr/^(failed|cancelled)\|30\|30$/, 'and ends the run');
};

subtest 'an error in the worker' => sub {
	start_over();
	sql($dst, "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
			\$\$BEGIN RAISE 'no' USING ERRCODE = 'XY123', DETAIL = 'why', HINT = 'how'; END\$\$;
		CREATE TRIGGER refuse AFTER INSERT ON dst.t FOR EACH ROW EXECUTE FUNCTION refuse()");
	like((try_sql($dst, "\\set VERBOSITY verbose\nSELECT incsync_run('t')"))[1],
		qr/ERROR: +XY123: no\nDETAIL: +why\nHINT: +how\n.*incsync stream "t"/s, 'keeps its SQLSTATE, detail and hint');
	sql($dst, 'DROP TRIGGER refuse ON dst.t');
};

subtest 'a flood of notices' => sub {
	sql($dst, "CREATE FUNCTION flood() RETURNS trigger LANGUAGE plpgsql AS
			\$\$BEGIN FOR i IN 1..10000 LOOP RAISE NOTICE '%', repeat('x', 1000); END LOOP; RETURN NULL; END\$\$;
		CREATE TRIGGER flood AFTER INSERT ON dst.t FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION flood()");
	ok(run_stream($dst, 't') =~ /\d+ more notices were left out/, 'is cut short, and blocks nothing');
	sql($dst, 'DROP TRIGGER flood ON dst.t');
};

subtest 'many notices' => sub {
	start_over();
	sql($dst, "CREATE SEQUENCE held; CREATE FUNCTION chatter() RETURNS trigger LANGUAGE plpgsql AS \$\$BEGIN
			FOR i IN 1..2000 LOOP RAISE NOTICE 'x'; END LOOP;
			PERFORM setval('held', total_bytes) FROM pg_backend_memory_contexts WHERE name = 'ErrorContext'; RETURN NULL; END\$\$;
		CREATE TRIGGER chatter AFTER INSERT ON dst.t FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION chatter()");
	run_stream($dst, 't');
	is(sql($dst, 'SELECT last_value BETWEEN 2 AND 100000 FROM held'), 't', 'leave no memory behind');
	sql($dst, 'DROP TRIGGER chatter ON dst.t');
};

subtest 'a trigger that calls pg_advisory_unlock_all' => sub {
	sql($dst, "CREATE FUNCTION unlock_all() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_unlock_all(); RETURN NULL; END'");
	for my $case ([ 'at once', '' ], [ 'deferred', 'INITIALLY DEFERRED' ])
	{
		start_over();
		sql($dst, "CREATE CONSTRAINT TRIGGER unlock_all AFTER INSERT ON dst.t $case->[1] FOR EACH ROW WHEN (NEW.id = 35) EXECUTE FUNCTION unlock_all()");
		run_fails($dst, 't', qr/released the locks of.*\nHINT: /s, "$case->[0], fails the run");
		is(last_run(), 'failed|30|30', 'before its chunk commits');
		sql($dst, 'DROP TRIGGER unlock_all ON dst.t');
	}
	is(run_counts($dst, 't'), '70|70|0|0', 'and the next run resumes there');
};

subtest 'worker slots'  => sub {
	start_over();
	sql($dst, "SELECT incsync_create_stream(name, 'remote', 'src.t', 'dst.t', 'c') FROM unnest('{u,v}'::text[]) name");
	my ($reached, $open) = gate_on_table($dst, 'dst.t', 'true');
	my @runs = map { start_in_background($dst, "SELECT status FROM incsync_run('$_')") } qw(t t t u);
	wait_for($dst, 'count(*) = 2 FROM incsync.progress');
	run_fails($dst, 'v', qr/no background worker is free.*max_worker_processes/s, 'a run waits for one, then fails with a hint');
	$open->();
	is(join(' ', map { ($_->())[0] } @runs), 'succeeded succeeded succeeded succeeded', 'callers of one stream queue without taking any');
};

subtest 'incsync_start' => sub {
	my $start = sub { "BEGIN; SELECT incsync_create_stream('$_[0]', 'remote', 'src.t', 'dst.$_[0]', 'c'), incsync_start('$_[0]'); SELECT pg_sleep(0.2); $_[1]" };
	sql($dst, $start->('undone', 'ROLLBACK'));
	sql($dst, $start->('started', 'COMMIT'));
	wait_for($dst, "EXISTS (SELECT FROM incsync.runs WHERE stream = 'started' AND status = 'succeeded')");
	same_rows($src, 'src.t', $dst, 'dst.started', 'needs no preload, and waits for the commit that defines its stream');

	start_over();
	my ($reached, $open) = gate_on_table($dst, 'dst.t', 'true');
	sql($dst, "SELECT incsync_start('t')");
	$reached->();
	like((try_sql($dst, "SELECT incsync_start('t')"))[1], qr/is running already/, 'starts no second run');
	$open->();
	wait_for($dst, "state = 'ok' FROM incsync.status WHERE stream = 't'");
};

subtest 'a crash' => sub {
	start_over();
	my ($reached, $open) = gate_on_table($dst, 'dst.t', 'NEW.id = 35');
	my $run = start_in_background($dst, "SELECT incsync_run('t')");
	$reached->();
	$dst->stop('immediate');
	$run->();
	$open->();
	$dst->start;
	is(sql($dst, "SELECT state, last_error FROM incsync.status WHERE stream = 't'"), 'failing|the run was interrupted', 'shows in the status');
	my $crashed = sql($dst, 'SELECT max(run_id) FROM incsync.runs');
	is(run_counts($dst, 't'), '70|70|0|0', 'the next run resumes');
	is(sql($dst, "SELECT status FROM incsync.runs WHERE run_id = $crashed"), 'interrupted', 'and closes the old record');
};

subtest 'a standby' => sub {
	$dst->append_conf('postgresql.conf', "wal_level = replica\nmax_wal_senders = 4");
	$dst->restart;
	my $standby = start_standby($dst, 'standby');
	run_fails($standby, 't', qr/on a standby.*primary/s, 'refuses to run');
	is(sql($standby, "SELECT state FROM incsync.status WHERE stream = 't'"), 'ok', 'but shows the status');
};

done_testing();
