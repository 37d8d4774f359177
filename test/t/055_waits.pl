# A process that waits says what for, and does not hold back vacuum.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest ':all';
use Proxy;
use Test::More;

my ($src, $dst) = start_log_pair();
my $table     = 'CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t VALUES (1, 1)';
my $is_worker = "backend_type = 'incsync worker'";
my $workers   = "FROM pg_stat_activity WHERE $is_worker";

# The delete is open when the workers start and commits once they wait, so any snapshot of theirs
# keeps its rows. What they wait for is newer, and keeps none.
sub holds_back_nothing
{
	my ($start_and_reach_wait) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql($dst, 'CREATE TABLE dst.unrelated AS SELECT generate_series(1, 10)');
	my $commit_delete = begin_session($dst, 'DELETE FROM dst.unrelated');
	$start_and_reach_wait->();
	$commit_delete->();
	is(sql($dst, "SELECT DISTINCT backend_xmin, backend_xid $workers"), '|', 'holds no snapshot and no transaction id');
	is(sql($dst, "VACUUM dst.unrelated; SELECT pg_relation_size('dst.unrelated')"), 0, 'lets VACUUM remove the dead rows of another table');
}

sub wait_for_worker_in
{
	my ($condition) = @_;
	wait_for($dst, "EXISTS (SELECT $workers AND $condition)");
}

sub shows_wait_event
{
	my ($process, $event) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(sql($dst, "SELECT wait_event FROM pg_stat_activity WHERE $process"), wait_event_named($dst, $event), "shows the wait event for $event");
}

sub then_copies
{
	my ($copy) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	wait_for($dst, "NOT EXISTS (SELECT $workers)");
	same_rows($src, 'src.t', $dst, $copy, 'and goes on when the wait is over');
}

sub begin_cursor_case
{
	begin_case($table);
	create_stream($dst, "'remote'", 't');
}

my $alter = q{SELECT incsync_alter_stream('t', '{"chunk_rows": 7}')};

subtest "a worker that waits for the stream's lock" => sub {
	my $commit;
	begin_cursor_case();
	holds_back_nothing(sub {
		$commit = begin_session($dst, $alter);
		sql($dst, "SELECT incsync_start('t')");
		wait_for_worker_in("wait_event_type = 'Lock'");
	});
	$commit->();
	then_copies('dst.t');
};

subtest 'a worker that waits for the commit of the transaction that started it' => sub {
	my $commit;
	begin_cursor_case();
	holds_back_nothing(sub {
		$commit = begin_session($dst, "SELECT pg_current_xact_id(); SELECT incsync_start('t')");
		wait_for_worker_in("wait_event = 'transactionid'");
	});
	$commit->();
	then_copies('dst.t');
};

# With a local source, it has nothing else to wait for.
subtest 'a worker that pauses before a retry' => sub {
	my $pid;
	begin_case($table);
	sql($dst, $table);
	create_stream($dst, 'NULL', 't', q{options => '{"retries": 20}'});
	sql($dst, "CREATE SEQUENCE dst.is_over; CREATE FUNCTION dst.deadlock() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN IF NOT is_called FROM dst.is_over THEN RAISE deadlock_detected; END IF; RETURN NEW; END';
		CREATE TRIGGER deadlock BEFORE INSERT ON dst.t FOR EACH ROW EXECUTE FUNCTION dst.deadlock()");
	holds_back_nothing(sub {
		sql($dst, "SELECT incsync_start('t')");
		$pid = suspend_process($dst, "$is_worker AND wait_event_type = 'Extension'");
	});
	shows_wait_event($is_worker, 'IncsyncPause');
	sql($dst, "SELECT nextval('dst.is_over')");
	kill 'CONT', $pid;
	then_copies('dst.t');
};

subtest 'a worker whose source does not answer its connection' => sub {
	my $proxy = Proxy->start(socket => $src->host . '/.s.PGSQL.' . $src->port, stall_after => 0);
	begin_cursor_case();
	sql($dst, "SELECT incsync_alter_source('remote', 'host=127.0.0.1 connect_timeout=0 port=@{[ $proxy->port ]}')");
	my $pid;
	holds_back_nothing(sub {
		sql($dst, "SELECT incsync_start('t')");
		$pid = suspend_process($dst, "$is_worker AND wait_event_type = 'Extension'");
	});
	shows_wait_event($is_worker, 'IncsyncSource');
	sql($dst, "SELECT incsync_alter_source('remote', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
	kill 'CONT', $pid;
	undef $proxy;
	then_copies('dst.t');
};

subtest 'a worker whose source does not answer a query' => sub {
	begin_cursor_case();
	my $unlock = begin_session($src, 'LOCK src.t');
	holds_back_nothing(sub {
		sql($dst, "SELECT incsync_start('t')");
		wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'relation')");
		wait_for_worker_in("wait_event_type = 'Extension'");
	});
	shows_wait_event($is_worker, 'IncsyncSource');
	$unlock->();
	then_copies('dst.t');
};

# The worker looks up from this wait once in a deadlock_timeout.
sql($dst, "ALTER DATABASE postgres SET deadlock_timeout = '1h'");

sub start_and_wait_for_slot
{
	my ($stream) = @_;
	sql($dst, "SELECT incsync_start('$stream')");
	wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event = 'transactionid')");
	wait_for($dst, "bool_and(wait_event IS NOT NULL) $workers");
}

subtest "a worker whose new slot waits for the source's transactions" => sub {
	begin_case($table);
	create_log_stream('s');
	my $commit = begin_session($src, 'INSERT INTO src.t VALUES (2, 2)');
	holds_back_nothing(sub { start_and_wait_for_slot('s') });
	shows_wait_event($is_worker, 'IncsyncSource');
	$commit->();
	then_copies('dst.s');
};

subtest "the worker of a group, which waits for its member's" => sub {
	begin_case($table);
	sql($dst, "SELECT incsync_create_stream('g', 'remote', 'src.*', 'dst.{stream_table}', mode => 'log')");
	my $commit = begin_session($src, 'INSERT INTO src.t VALUES (2, 2)');
	holds_back_nothing(sub { start_and_wait_for_slot('g') });
	is(sql($dst, "SELECT count(*) $workers"), 2, 'as does the member');
	$commit->();
	then_copies('dst.t');
};

$dst->append_conf('postgresql.conf', "shared_preload_libraries = 'incsync'\nmax_worker_processes = 2\nmax_logical_replication_workers = 0");
begin_cursor_case();
$dst->restart;

sub shows_wait_event_at_some_moment
{
	my ($process, $event) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $pid = suspend_process($dst, "$process AND wait_event_type = 'Extension'");
	shows_wait_event($process, $event);
	kill 'CONT', $pid;
}

subtest 'the launcher' => sub {
	shows_wait_event_at_some_moment("backend_type = 'incsync launcher'", 'IncsyncLauncherMain');
};

subtest 'a caller for whom no worker is free' => sub {
	sql($dst, "SELECT incsync_create_stream('u', 'remote', 'src.t', 'dst.u', 'c')");
	my $commit = begin_session($dst, "SELECT pg_current_xact_id(); SELECT incsync_start('t')");
	my $run    = start_in_background($dst, "SELECT incsync_run('u')", 'caller');
	shows_wait_event_at_some_moment("application_name = 'caller'", 'IncsyncWorker');
	$commit->();
	$run->();
};

done_testing();
