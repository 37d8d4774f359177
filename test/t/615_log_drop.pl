# The slot of a dropped stream goes after the commit, and a source that stalls then holds up no one else.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest ':all';
use PostgreSQL::Test::Utils;
use Proxy;
use Test::More;

my ($src, $dst) = start_log_pair();
my $table   = 'CREATE TABLE src.t (id int PRIMARY KEY); INSERT INTO src.t VALUES (1)';
my $dropper = "FROM pg_stat_activity WHERE application_name = 'dropper'";
my $gave_up = qr/DETAIL: +The source failed to drop it, or took too long/;
sql($dst, 'CREATE TABLE locked AS SELECT 1 AS n');

# Returns once the drop is committed, with the proxy that has stalled since just before, and the end of the session.
sub drop_while_source_stalls
{
	my $proxy = Proxy->start(socket => $src->host . '/.s.PGSQL.' . $src->port);
	begin_case($table, s => '');
	sql($dst, "SELECT incsync_alter_source('remote', 'host=127.0.0.1 port=@{[ $proxy->port ]}')");

	my $let_commit = begin_session($dst, 'SELECT pg_advisory_xact_lock(1)');
	my $finish     = start_in_background($dst,
		[ 'BEGIN', 'LOCK locked', "SELECT FROM incsync_drop_stream('s')", 'SELECT FROM pg_advisory_xact_lock(1)', 'COMMIT', "SELECT 'goes on'" ], 'dropper');
	wait_for($dst, "wait_event = 'advisory' $dropper");
	$proxy->stall;
	$let_commit->();
	wait_for($dst, 'NOT EXISTS (SELECT FROM incsync.streams)');
	return ($proxy, $finish);
}

sub clean_up_as_told
{
	my ($messages) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql($dst, "SELECT incsync_alter_source('remote', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
	my $before = at_source();
	sql($src, join "\n", $messages =~ /At the source, run: ([^;]*;)/g);
	is("$before, then " . at_source(), '1 slots, 1 publications, then 0 slots, 0 publications', 'the warnings have the commands that drop what is left');
}

subtest 'while the session waits' => sub {
	my ($proxy, $finish) = drop_while_source_stalls();
	is(sql($dst, "TABLE locked; SELECT state, query $dropper"), "1\nactive|COMMIT", 'others can use a table that its transaction had locked');
	wait_for($dst, "NOT EXISTS (SELECT $dropper AND wait_event_type IS DISTINCT FROM 'Extension')");
	is(sql($dst, "SELECT wait_event_type, query $dropper"), 'Extension|COMMIT', 'pg_stat_activity shows the wait');
	undef $proxy;
	my (undef, $messages) = $finish->();
	like($messages, qr/WARNING: +source "remote" keeps a replication slot.*$gave_up/s, 'a lost connection ends it with a warning');
	clean_up_as_told($messages);
};

subtest 'pg_cancel_backend' => sub {
	my ($proxy, $finish) = drop_while_source_stalls();
	sql($dst, "SELECT pg_cancel_backend(pid) $dropper");
	my ($output, $messages) = $finish->();
	like($messages, qr/WARNING: +source "remote" keeps a replication slot.*\nDETAIL: +The wait for it was cancelled\.\nHINT: .*pg_drop_replication_slot/, 'ends the wait');
	unlike($messages, $gave_up, 'for the publication too');
	unlike($messages, qr/ERROR/, 'is no error, since the commit has happened');
	like($output, qr/goes on/, 'and leaves the next statement alone');
	is(sql($dst, 'SELECT count(*) FROM incsync.streams'), 0, 'the stream stays dropped');
	undef $proxy;
	clean_up_as_told($messages);
};

subtest 'pg_terminate_backend' => sub {
	my ($proxy, $finish) = drop_while_source_stalls();
	my $offset = -s $dst->logfile;
	sql($dst, "SELECT pg_terminate_backend(pid) $dropper");
	$finish->();
	my $log = slurp_file($dst->logfile, $offset);
	like($log, qr/FATAL: +terminating connection due to administrator command/, 'ends the session');
	unlike($log, $gave_up, 'before it gives up by itself');
	is(sql($dst, 'SELECT count(*) FROM incsync.streams'), 0, 'the stream stays dropped');
	undef $proxy;
	clean_up_as_told($log);
};

subtest 'a commit that fails' => sub {
	begin_case($table, s => '');
	my $skew       = 'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO locked SELECT count(*) FROM locked';
	my $let_commit = begin_session($dst, "$skew; SELECT pg_advisory_xact_lock(1)");
	my $finish     = start_in_background($dst, [ 'BEGIN', $skew, "SELECT incsync_drop_stream('s')", 'SELECT pg_advisory_xact_lock(1)', 'COMMIT' ], 'dropper');
	wait_for($dst, "wait_event = 'advisory' $dropper");
	$let_commit->();
	like(($finish->())[1], qr/ERROR: +could not serialize access.*during commit attempt/s, 'as a serializable one may');
	is(at_source(), '1 slots, 1 publications', 'keeps the slot');
	sql($src, 'INSERT INTO src.t VALUES (2)');
	is(run_counts($dst, 's'), '1|1|0|0', 'and the stream goes on');
};

subtest 'a source that answers with a COPY' => sub {
	my $proxy = Proxy->start(socket => $src->host . '/.s.PGSQL.' . $src->port, replace => [ 'DROP PUBLICATION IF EXISTS ', 'COPY (SELECT) TO STDOUT; --' ]);
	sql($dst, "SELECT incsync_alter_source('remote', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
	begin_case($table, s => '');
	sql($dst, "SELECT incsync_alter_source('remote', 'host=127.0.0.1 port=@{[ $proxy->port ]}')");
	like((try_sql($dst, "SELECT incsync_drop_stream('s')"))[1], $gave_up, 'the commit still ends');
};

done_testing();
