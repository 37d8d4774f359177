# Schedule continuous: it follows the source on one connection, and gives way to whoever needs its streams or its worker.
use strict;
use warnings;

use IncsyncTest ':all';
use ModeTest ':all';
use Test::More;

my ($src, $dst) = start_mode_pair("shared_preload_libraries = 'incsync'");
my $last_id = 0;

sub add_tables
{
	my (@names) = @_;
	sql($src, "CREATE TABLE src.$_ (id int PRIMARY KEY, c bigint); @{[ stamp(qq(src.$_)) ]} INSERT INTO src.$_ VALUES (0)") for @names;
}

sub row_arrives
{
	my ($table, $name) = @_;
	sql($src, "INSERT INTO src.$table VALUES (@{[ ++$last_id ]})");
	wait_for($dst, "to_regclass('dst.$table') IS NOT NULL");
	wait_for($dst, "EXISTS (SELECT FROM dst.$table WHERE id = $last_id)");
	pass($name);
}

sub wait_until_fresh
{
	my $now = sql($dst, 'SELECT now()');
	wait_for($dst, "bool_and(now() - lag > '$now') FROM incsync.status WHERE stream <> 'g'");
}

my $connections = "SELECT string_agg(pid::text, ' ' ORDER BY pid) FROM pg_stat_activity WHERE application_name = 'incsync'";

with_modes 'a group', qw(cursor log), sub {
	add_tables(qw(a b));
	add_group('"deletes": "hard"');
	sql($dst, "SELECT incsync_schedule('g', 'continuous')");
	row_arrives('a', 'follows its source');
	row_arrives('b', 'in each table');

	wait_until_fresh();
	wait_for($dst, "NOT EXISTS (SELECT FROM incsync.runs WHERE status = 'running' AND stream <> 'g')");
	my @before = (sql($src, $connections), sql($dst, 'SELECT count(*) FROM incsync.runs'));
	wait_until_fresh();
	is_deeply([ sql($src, $connections), sql($dst, 'SELECT count(*) FROM incsync.runs') ], \@before, 'stays fresh while idle, with no new connection or record');

	sql($src, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'incsync'");
	row_arrives('a', 'connects again');

	sql($dst, "SELECT incsync_pause('g')");
	wait_for($dst, "state = 'paused' FROM incsync.status WHERE stream = 'g'");
	sql($src, 'INSERT INTO src.b VALUES (-1)');
	wait_for($src, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'incsync')");
	is(sql($dst, 'SELECT count(*) FROM dst.b WHERE id = -1'), 0, 'ends at a pause');
	sql($dst, "SELECT incsync_resume('g')");
	row_arrives('b', 'and begins again');

	sql($dst, q{SELECT incsync_alter_stream('g', '{"chunk_rows": 500}')});
	row_arrives('a', 'lets itself be altered');
	run_stream($dst, $_) for qw(g g/src.a);
	row_arrives('a', 'and run by hand');
	is(sql($dst, "SELECT incsync_cancel('g')"), 't', 'and cancelled');
	row_arrives('a', 'after which it goes on');

	sql($src, 'ALTER TABLE src.a ADD extra int DEFAULT 5');
	row_arrives('a', 'follows a new column');
	add_tables('late');
	sql($dst, 'SELECT incsync_rediscover()');
	row_arrives('late', 'and a new table');

	sql($dst, 'ALTER TABLE dst.b ADD CONSTRAINT small CHECK (id < 1000)');
	sql($src, 'INSERT INTO src.b VALUES (1000)');
	wait_for($dst, "state = 'failing' FROM incsync.status WHERE stream = 'g/src.b'");
	row_arrives('a', 'goes on without a member that fails');
	sql($dst, "ALTER TABLE dst.b DROP CONSTRAINT small; SELECT incsync_resume('g')");
	row_arrives('b', 'which comes back');

	sql($src, 'DELETE FROM src.a WHERE id = 0');
	wait_for($dst, 'NOT EXISTS (SELECT FROM dst.a WHERE id = 0)');
	is_synced('a b late', 'nothing is lost');
	sql($dst, "SELECT incsync_drop_stream('g/src.b'); SELECT incsync_drop_stream('g')");
	is(sql($src, 'SELECT count(*) FROM pg_replication_slots'), 0, 'and it can be dropped');
};

with_modes 'a source that stops', qw(cursor log), sub {
	add_tables('a');
	add_stream('a', '"retries": 100');
	sql($dst, "SELECT incsync_schedule('a', 'continuous')");
	row_arrives('a', 'has been followed');
	wait_for($dst, "NOT EXISTS (SELECT FROM incsync.runs WHERE status = 'running')");
	$src->stop;
	wait_for($dst, "EXISTS (SELECT FROM incsync.runs WHERE status = 'running')");
	is((try_sql($dst, q{SELECT incsync_alter_stream('a', '{"chunk_rows": 500}')}))[1], '', 'keeps nobody waiting through the retries');
	$src->start;
	sql($dst, "SELECT incsync_resume('a')");
	row_arrives('a', 'and is followed again');
};

with_modes 'a login that the source takes away', qw(cursor log), sub {
	add_tables('a');
	sql($src, 'DROP ROLE IF EXISTS reader; CREATE ROLE reader LOGIN SUPERUSER');
	sql($dst, "SELECT incsync_create_source('as_reader', \$\$@{[ $src->connstr('postgres') ]} user=reader\$\$)");
	add_stream('a', '"source": "as_reader"');
	sql($dst, "SELECT incsync_schedule('a', 'continuous')");
	row_arrives('a', 'has been used');
	sql($src, 'ALTER ROLE reader NOLOGIN');
	wait_for($dst, "last_error ~ 'not permitted to log in' FROM incsync.status");
	pass('ends the job');
	sql($src, 'ALTER ROLE reader LOGIN');
	sql($dst, "SELECT incsync_drop_source('as_reader', cascade => true)");
};

for my $schedule ('continuous', '1 second')
{
	with_modes "a partition that is truncated, under schedule $schedule", qw(log), sub {
		add_tables('a');
		sql($src, 'CREATE TABLE src.p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE src.p1 PARTITION OF src.p FOR VALUES IN (1);
			CREATE TABLE src.others PARTITION OF src.p DEFAULT; INSERT INTO src.p SELECT generate_series(1, 5)');
		add_group(qq("consistent": true, "schedule": "$schedule"));
		row_arrives('a', 'is in a consistent group') for 1 .. 3;

		my $show         = commit_invisibly($src, 'TRUNCATE src.p1; INSERT INTO src.a VALUES (-1)');
		my $wrong_claims = "SELECT count(*) FROM dst.a, dst.p, incsync.status WHERE a.id = -1 AND p.id = 1 AND stream = 'g' AND consistent_at IS NOT NULL";
		sql($dst, 'SELECT pg_sleep(2)');
		is(sql($dst, $wrong_claims), 0, 'and no claim passes it by before it is visible');
		$show->();
		wait_for($dst, 'EXISTS (SELECT FROM dst.a WHERE id = -1)');
		is(sql($dst, $wrong_claims), 0, 'or afterwards');
	};
}

with_modes 'snapshots', qw(full), sub {
	add_tables('a');
	add_stream('a', '"schedule": "continuous"');
	like((try_sql($dst, q{SELECT incsync_alter_stream('a', '{"write_mode": "append", "deletes": null, "destination": "dst.snapshots"}')}))[1],
		qr/cannot have schedule continuous/, 'are not appended continuously');
};

with_modes 'more streams than workers', qw(log), sub {
	sql($dst, 'ALTER SYSTEM SET incsync.max_workers = 1');
	$dst->reload;
	add_tables(qw(a b periodic));
	add_stream($_) for qw(a b periodic);
	sql($dst, "SELECT incsync_schedule('a', 'continuous')");
	row_arrives('a', 'one has the only worker');
	sql($dst, "SELECT incsync_schedule('periodic', '1s')");
	row_arrives('periodic', 'but lets a schedule have it');
	sql($dst, "SELECT incsync_drop_stream('periodic'); SELECT incsync_schedule('b', 'continuous')");
	row_arrives($_, 'and takes turns with its like') for qw(b a);
};

# A worker that gets one job after another is never idle for long.
sql($dst, "SELECT incsync_drop_stream('a'), incsync_drop_stream('b'); CREATE DATABASE busy");
sql($dst, "CREATE EXTENSION incsync; CREATE TABLE t (id int PRIMARY KEY); SELECT incsync_create_stream('s', NULL, 't', 'copy', 'id', schedule => '1s');
	SELECT incsync_create_stream('c', NULL, 't', 'other', 'id', schedule => 'continuous'); SELECT incsync_run('s'), pg_sleep(1.2)", database => 'busy');
is((try_sql($dst, 'DROP DATABASE busy'))[1], '', 'a database with busy workers can be dropped');

done_testing();
