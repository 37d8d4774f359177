# The background worker runs what incsync.schedules asks for.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Proxy;
use Test::More;

my ($src, $dst) = start_pair("shared_preload_libraries = 'incsync'", 'wal_level = replica', 'max_wal_senders = 4');
my $socket = $src->host . '/.s.PGSQL.' . $src->port;
sql($src, 'CREATE SCHEMA src; CREATE TABLE src.t (id int PRIMARY KEY, c serial); INSERT INTO src.t SELECT generate_series(1, 100)');

sub add_stream
{
	my ($name, $more, $source) = @_;
	sql($dst, "SELECT incsync_create_stream('$name', '@{[ $source // 'remote' ]}', 'src.t', 'dst.$name', 'c'@{[ $more ? qq{, $more} : '' ]})");
}

sub drop_all
{
	sql($dst, "SELECT incsync_pause('*');\nSELECT incsync_cancel(name) FROM incsync.streams;
		SELECT incsync_drop_stream(name) FROM incsync.streams; DROP SCHEMA IF EXISTS dst CASCADE");
}

sub runs_of
{
	my ($name) = @_;
	return sql($dst, "SELECT count(*) FROM incsync.runs WHERE stream = '$name'");
}

# The stream "clock" runs each second, so that a test can tell that the scheduler has had its chance.
sub let_ticks_pass
{
	my ($ticks) = @_;
	my $from = sql($dst, "SELECT successes FROM incsync.checkpoints WHERE stream = 'clock'");
	wait_for($dst, "successes >= $from + $ticks FROM incsync.checkpoints WHERE stream = 'clock'");
}

sub status_of
{
	my ($name, $columns, $node) = @_;
	return sql($node // $dst, "SELECT $columns FROM incsync.status WHERE stream = '$name'");
}

sub set_setting
{
	my ($name, $value) = @_;
	sql($dst, "ALTER SYSTEM SET $name = '$value'; SELECT pg_reload_conf()");
	wait_for($dst, "current_setting('$name') = '$value'");
}

subtest 'a schedule' => sub {
	my $listener = $dst->background_psql('postgres');
	$listener->query_safe('LISTEN incsync');
	add_stream('clock', "schedule => '1 second'");
	let_ticks_pass(1);
	sql($src, 'INSERT INTO src.t VALUES (101)');
	wait_for($dst, 'count(*) = 101 FROM dst.clock');
	like(status_of('clock', "state, reason, next_run_at < now() + '1.1 s', lag < '1 min'"), qr/^(ok|running)\|\|t\|t$/, 'keeps a stream fresh');
	is(sql($dst, 'SELECT DISTINCT started_by FROM incsync.runs'), 'scheduler', 'and signs its runs');
	like($listener->query_safe('SELECT'), qr/"incsync" with payload "\{"stream" : "clock", "run_id" : 1, "status" : "succeeded", "rows_inserted" : 100/, 'each of which notifies');
	$listener->quit;
	is(sql($dst, "SELECT count(*), count(datname) FROM pg_stat_activity WHERE backend_type = 'incsync launcher'"), '1|0', 'the launcher has a name and no database');
};

subtest 'a run that is held for five ticks' => sub {
	add_stream('held');
	my ($reached, $open) = gate_on_table($dst, 'dst.held', 'true');
	sql($dst, "INSERT INTO incsync.schedules (stream, schedule) VALUES ('held', '1s')");
	$reached->();
	let_ticks_pass(5);
	is(runs_of('held'), 1, 'has no overlap, and stops no other stream');
	is(sql($dst, qq{SELECT backend_type FROM pg_stat_activity WHERE query = 'incsync stream "held"'}), 'incsync worker', 'its worker names it');
	$open->();
	wait_for($dst, "count(*) >= 5 FROM incsync.runs WHERE stream = 'held'");
	is(sql($dst, "SELECT count(*) BETWEEN 1 AND 2 FROM incsync.runs r WHERE stream = 'held' AND started_at - (SELECT min(finished_at)
		FROM incsync.runs WHERE stream = r.stream) BETWEEN '0' AND '0.95 s'"), 't', 'the ticks that it missed make one run');
};

subtest 'changes' => sub {
	for my $case (
		[ "SELECT incsync_pause('he?d')", "SELECT incsync_resume('*')", qr/^paused\|it is paused/ ],
		[ "UPDATE incsync.schedules SET active = false WHERE stream = 'held'", 'UPDATE incsync.schedules SET active = true', qr/^paused/ ],
		[ "SELECT incsync_unschedule('held')", "SELECT incsync_schedule('held', '1s')", qr/^ok\|it has no schedule/ ],
		[ "UPDATE incsync.schedules SET options = jsonb_build_object('window_start', localtime(0) + '1h', 'window_stop', localtime(0) + '2h') WHERE stream = 'held'",
			q{SELECT incsync_alter_stream('held', '{"outside_window": "1s"}')}, qr/^ok\|it is outside its window/ ])
	{
		my ($stop, $start, $status) = @$case;
		sql($dst, $stop);
		let_ticks_pass(1);
		my $before = runs_of('held');
		let_ticks_pass(2);
		is(runs_of('held'), $before, $stop);
		like(status_of('held', 'state, reason'), $status, 'as the status says');
		sql($dst, $start);
		wait_for($dst, "count(*) > $before FROM incsync.runs WHERE stream = 'held'");
	}
	sql($dst, "SELECT incsync_drop_stream('held')");
};

subtest 'an ordinary role' => sub {
	sql($dst, 'CREATE ROLE alice LOGIN; GRANT USAGE ON SCHEMA incsync TO alice; CREATE SCHEMA alice AUTHORIZATION alice');
	sql($dst, "CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE copy (id int PRIMARY KEY, who text DEFAULT session_user);
		SELECT incsync_create_stream('hers', NULL, 't', 'copy', 'id', schedule => '1s')", user => 'alice');
	wait_for($dst, 'count(*) = 1 FROM alice.copy');
	is(sql($dst, 'SELECT who FROM alice.copy'), 'alice', 'has its stream run as itself');
	is(sql($dst, "SELECT stream FROM incsync.schedules; SELECT count(*) FROM incsync.agenda(); SELECT stream FROM incsync_run_all()", user => 'alice'),
		"hers\n1\nhers", 'sees and runs only its own');
	like((try_sql($dst, $_, user => 'alice'))[1], qr/must be owner|permission denied/, "and may not: $_")
	  for "SELECT incsync_pause('clock')", "SELECT incsync_schedule('clock', '1h')", "SELECT incsync_cancel('clock')",
	  "SELECT incsync_start('clock')", "SELECT incsync_verify('clock')", 'UPDATE incsync.schedules SET active = false';
	sql($dst, "SELECT incsync_pause('*')", user => 'alice');
	is(sql($dst, 'SELECT stream FROM incsync.schedules WHERE active'), 'clock', 'its wildcard leaves the others alone');
	sql($dst, "SELECT incsync_drop_stream('hers')");
};

subtest 'upstream' => sub {
	add_stream('first');
	sql($dst, "SELECT incsync_create_stream('second', NULL, 'dst.first', 'dst.second', 'c', schedule => 'upstream');
		SELECT incsync_create_stream('third', NULL, 'dst.second', 'dst.third', 'c', schedule => 'upstream')");
	let_ticks_pass(1);
	is(runs_of('second'), 0, 'waits for the stream that feeds it');
	run_stream($dst, 'first');
	wait_for($dst, 'count(*) = 101 FROM dst.third');
	let_ticks_pass(1);
	is(sql($dst, "SELECT string_agg(stream, ' ' ORDER BY run_id) FROM incsync.runs WHERE stream <> 'clock'"), 'first second third', 'and then runs once');
};

subtest 'failing streams' => sub {
	my $proxy = Proxy->start(socket => $socket, stall_after => 0);
	sql($dst, "SELECT incsync_create_source('dead', \$\$@{[ $src->connstr('postgres') ]}\$\$); CREATE ROLE barred LOGIN SUPERUSER;
		SELECT incsync_alter_source('remote', 'user=' || current_user, 'barred')");
	add_stream("dead$_", '', 'dead') for 1 .. 6;
	add_stream('broken');
	add_stream('barred', q{options => '{"owner": "barred"}'});
	sql($dst, "SELECT incsync_alter_source('dead', 'host=127.0.0.1 connect_timeout=0 port=@{[ $proxy->port ]}'); ALTER TABLE dst.broken ADD CHECK (id < 0);
		BEGIN; SELECT incsync_schedule(name, '1s') FROM incsync.streams WHERE name ~ '^(dead|b)';
		ALTER ROLE barred NOSUPERUSER CONNECTION LIMIT 0 NOLOGIN; COMMIT");
	wait_for($dst, "count(*) >= 3 FROM incsync.runs WHERE stream = 'broken' AND status = 'failed'");
	is(sql($dst, "SELECT count(*) FROM incsync.status WHERE stream ~ 'dead' AND state = 'running'"), 3, 'a source that hangs does not get the last worker');
	like(sql($dst, "SELECT reason FROM incsync.status WHERE stream ~ 'dead' AND state = 'new' LIMIT 1"), qr/^(|it is due, and waits for a worker.*)$/, 'its other streams wait');
	is(sql($dst, "SELECT count(*), bool_and(pause >= 2 ^ (n - 2) * interval '1 s') FROM (SELECT row_number() OVER w AS n, started_at - lag(finished_at) OVER w AS pause
		FROM incsync.runs WHERE stream = 'broken' WINDOW w AS (ORDER BY run_id)) r WHERE n IN (2, 3)"), '2|t', 'a failing stream waits longer each time');
	like(status_of('broken', 'state, reason, last_error'), qr/^(failing|running)\|its last run failed.*violates check/, 'and the status has its error');
	like(status_of('barred', 'last_error'), qr/could not start: .*"barred" is not permitted to log in|may not use incsync/, 'also if its worker cannot connect');
	sql($dst, "ALTER TABLE dst.broken DROP CONSTRAINT broken_id_check; SELECT incsync_resume('broken')");
	wait_for($dst, 'count(*) = 101 FROM dst.broken');
	drop_all();
};

subtest 'the settings' => sub {
	set_setting('incsync.scheduler', 'off');
	like((try_sql($dst, "SELECT incsync_create_stream('clock', 'remote', 'src.t', 'dst.clock', 'c', schedule => '1s')"))[1], qr/WARNING: +no scheduler.*incsync.scheduler/s, 'off: scheduling warns');
	wait_for($dst, "next_run_at < now() - interval '1 s' FROM incsync.status");
	like(status_of('clock', 'state, reason'), qr/^new\|no scheduler is running/, 'and nothing runs');

	set_setting('incsync.max_workers', 1);
	add_stream($_, "schedule => '1s'") for qw(a b c);
	set_setting('incsync.scheduler', 'on');
	let_ticks_pass(3);
	is(sql($dst, 'SELECT count(*) FROM incsync.runs a JOIN incsync.runs b ON a.run_id < b.run_id AND b.started_at < a.finished_at'), 0, 'one worker runs one stream at a time');
	set_setting('incsync.max_workers', 4);

	sql($dst, "SELECT incsync_pause('?')");
	let_ticks_pass(2);
	set_setting('incsync.run_retention', '1 second');
	wait_for($dst, "count(*) = 3 FROM incsync.runs WHERE stream <> 'clock'");
	let_ticks_pass(3);
	cmp_ok(runs_of('clock'), '<=', 3, 'old records are pruned, but for the last of each stream');
	set_setting('incsync.run_retention', 'forever');
};

for my $mode (qw(fast immediate))
{
	subtest "a restart ($mode)" => sub {
		drop_all();
		add_stream($_, q{options => '{"chunk_rows": 10}'}) for qw(clock daily copying cancelled);
		my ($reached, $open) = gate_on_table($dst, 'dst.cancelled', 'NEW.id = 35');
		sql($dst, "CREATE TRIGGER gate BEFORE INSERT ON dst.copying FOR EACH ROW WHEN (NEW.id = 35) EXECUTE FUNCTION wait_at_gate();
			SELECT incsync_start('cancelled')");
		$reached->();
		sql($dst, "SELECT incsync_cancel('cancelled')");
		my $run = start_in_background($dst, "SELECT incsync_run('copying')");
		wait_for($dst, "count(*) = 30 AND EXISTS (SELECT FROM incsync.runs WHERE status = 'cancelled') FROM dst.copying");

		# Three days of downtime.
		set_setting('incsync.scheduler', 'off');
		sql($dst, "SELECT incsync_schedule('daily', '\@daily'), incsync_schedule('clock', '1s');
			UPDATE incsync.schedules SET changed_at = now() - interval '3 days'; ALTER SYSTEM RESET incsync.scheduler");
		$dst->stop($mode);
		$run->();
		$open->();
		$dst->start;

		wait_for($dst, 'count(*) = 101 FROM dst.copying');
		let_ticks_pass(3);
		is(sql($dst, "SELECT string_agg(status || ' ' || rows_read, ', ' ORDER BY run_id) FROM incsync.runs WHERE stream = 'copying'"),
			'interrupted 30, succeeded 71', 'a first copy goes on without a schedule');
		is(runs_of('cancelled'), 1, 'unless it was cancelled');
		is(runs_of('daily'),     1, 'missed ticks make one run');
	};
}

subtest "a transaction that has a crashed stream's row" => sub {
	set_setting('incsync.scheduler', 'off');
	sql($dst, "TRUNCATE dst.copying; SELECT incsync_reset('copying')");
	my ($reached, $open) = gate_on_table($dst, 'dst.copying', 'true');
	sql($dst, "SELECT incsync_start('copying')");
	$reached->();
	$dst->stop('immediate');
	$open->();
	$dst->start;
	my $session = begin_session($dst, "SELECT incsync_resume('copying')");
	set_setting('incsync.scheduler', 'on');
	let_ticks_pass(2);
	pass('holds up no other stream');
	$session->();
	wait_for($dst, 'count(*) = 101 FROM dst.copying');
};

subtest 'other databases' => sub {
	my $proxy = Proxy->start(socket => $socket, stall_after => 0);
	sql($dst, "SELECT incsync_alter_source('dead', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
	add_stream('hanging', '', 'dead');
	sql($dst, "SELECT incsync_alter_source('dead', 'host=127.0.0.1 port=@{[ $proxy->port ]}'), incsync_schedule('hanging', '1s'); CREATE DATABASE other");
	sql($dst, "CREATE EXTENSION incsync; CREATE TABLE t AS SELECT 1 AS id;
		SELECT incsync_create_stream('copy', NULL, 't', NULL, 'id', 'id', schedule => '1s')", database => 'other');
	ok($dst->poll_query_until('other', 'SELECT count(*) = 1 FROM copy'), 'a new one is served');
	wait_for($dst, "state = 'running' FROM incsync.status WHERE stream = 'hanging'");

	sql($dst, 'CREATE DATABASE clone TEMPLATE other');
	is(sql($dst, 'SELECT state FROM incsync.status', database => 'clone'), 'held', 'a copy of it is held');
	is(join('', try_sql($dst, 'DROP DATABASE other; DROP DATABASE clone')), '', 'it can be dropped, while a run here waits for its source');
	let_ticks_pass(2);
	sql($dst, "SELECT incsync_pause('hanging');\nSELECT incsync_cancel('hanging'), incsync_drop_stream('hanging')");
};

subtest 'a restored dump' => sub {
	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
	command_ok([ qw(pg_dump -Fc -f), $dump, $dst->connstr('postgres') ], 'dump');
	sql($dst, 'CREATE DATABASE restored');
	command_ok([ qw(pg_restore --exit-on-error -j 2 -d), $dst->connstr('restored'), $dump ], 'restore');
	my $last = sql($dst, 'SELECT max(run_id) FROM incsync.runs', database => 'restored');
	sql($dst, 'SELECT pg_reload_conf()');
	let_ticks_pass(2);
	like(sql($dst, "SELECT state, reason, (SELECT max(run_id) FROM incsync.runs) FROM incsync.status WHERE stream = 'clock'", database => 'restored'),
		qr/^held\|.*incsync_resume\('\*'\).*\|$last$/, 'holds its schedules, and says so');
	sql($dst, "SELECT incsync_resume('*')", database => 'restored');
	ok($dst->poll_query_until('restored', "SELECT max(run_id) > $last + 1 FROM incsync.runs"), 'until they are resumed');
};

subtest 'a standby' => sub {
	my $standby = start_standby($dst, 'standby');
	like(status_of('clock', 'reason', $standby), qr/no scheduler is running: promote/, 'says why nothing runs');
	is(sql($standby, "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'incsync'"), 0, 'and has no worker');
	$dst->stop;
	sql($src, 'INSERT INTO src.t VALUES (102)');
	$standby->promote;
	ok($standby->poll_query_until('postgres', 'SELECT count(*) = 102 FROM dst.clock'), 'until it is promoted');
};

done_testing();
