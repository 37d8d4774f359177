# A source cluster, a destination cluster with incsync, and ways to compare them.
package IncsyncTest;

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Psql 'run_script';
use Test::More;
use Time::HiRes ();

our @EXPORT_OK = qw(
  use_programs start_node start_pair with_sources sql try_sql wait_for rows_of same_rows
  create_stream run_stream run_counts run_fails start_in_background gate_on_table
  begin_session commit_invisibly verify start_standby has_extension natural_collation
  suspend_process wait_event_named end_idle_workers while_pushing is_pushing row_named with_pgbouncer
);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

# The test files hold UTF-8 bytes, whatever the locale.
$ENV{PGCLIENTENCODING} = 'UTF8';    ## no critic (RequireLocalizedPunctuationVars)

my %installations;

# Makes the node of that name one of another PostgreSQL, if $bindir is set.
sub use_programs
{
	my ($name, $bindir) = @_;
	$installations{$name} = $bindir =~ s{/bin/?$}{}r if $bindir;
}

sub start_node
{
	my ($name, @settings) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name, $installations{$name} ? (install_path => $installations{$name}) : ());
	$node->init(extra => [qw(--encoding=UTF8 --locale=C)]);
	$node->append_conf('postgresql.conf', join "\n", "timezone = 'UTC'", 'log_statement = none',
		'autovacuum = off', 'max_connections = 40', @settings);
	$node->start;
	return $node;
}

my @pair;

# The source is registered at the destination as "remote".
sub start_pair
{
	my (@settings) = @_;
	my $source      = start_node('source',      @settings);
	my $destination = start_node('destination', @settings);
	sql($destination, "CREATE EXTENSION incsync;
		SELECT incsync_create_source('remote', \$\$@{[ $source->connstr('postgres') ]}\$\$)");
	@pair = ($source, $destination);
	return @pair;
}

# While it is set, each new stream reaches its table as it would on another server: over a connection,
# which leads back to the same database. So one test serves both kinds of destination.
our $pushing = 0;    ## no critic (ProhibitPackageVars)

sub while_pushing
{
	my ($test) = @_;
	local $pushing = 1;
	$test->();
}

sub is_pushing { return $pushing }

# A pattern for how an error names the row with that id. Another server shows all of the row instead.
sub row_named
{
	my ($id) = @_;
	return $pushing ? qr/Failing row contains \($id,/ : qr/key \(id\)=\($id\)/;
}

sub with_destination_server
{
	my ($node, $database, $sql) = @_;
	return $sql unless $pushing && $sql =~ s/\bincsync_create_stream\(/pg_temp.create_stream(/g;
	my $connection = $node->connstr($database);
	return "CREATE FUNCTION pg_temp.create_stream(name text, source text = NULL, source_table text = NULL, destination text = NULL,
			cursor_column text = NULL, upsert_key text = NULL, mode text = 'incremental', lookback anycompatible = NULL::text,
			query text = NULL, transform text = NULL, schedule text = NULL, options jsonb = '{}') RETURNS void LANGUAGE plpgsql AS \$f\$
		BEGIN
			PERFORM incsync_create_source('itself', \$\$$connection\$\$) WHERE NOT EXISTS (SELECT FROM pg_foreign_server WHERE srvname = 'itself');
			PERFORM incsync_create_stream(name, source, source_table, destination, cursor_column, upsert_key, mode, lookback, query, transform,
				schedule, CASE WHEN destination ~ '://' THEN '{}' ELSE jsonb '{\"destination_server\": \"itself\"}' END || options);
		END \$f\$; $sql";
}

# Runs a test against the remote source, the same with a destination server, and the local source. The test
# gets the node to make its tables on, and the source argument as SQL; it starts with no tables.
sub with_sources
{
	my ($name, $test) = @_;
	my ($source, $destination) = @pair;
	for my $kind ([ 'remote', $source, "'remote'" ], [ 'pushed', $source, "'remote'" ], [ 'local', $destination, 'NULL' ])
	{

		# Files are on no server.
		next if $kind->[0] eq 'pushed' && $INC{'FileTest.pm'};
		local $pushing = $kind->[0] eq 'pushed';
		sql($destination, 'SELECT incsync_drop_stream(name) FROM incsync.streams');
		sql($_, 'DROP SCHEMA IF EXISTS src, dst CASCADE; CREATE SCHEMA src; CREATE SCHEMA dst')
		  for $source, $destination;
		subtest "$name ($kind->[0])" => sub { $test->($kind->[1], $kind->[2]) };
	}
}

# Returns the output and the messages. The options are database, user, replication, connstr and on_error_stop.
sub try_sql
{
	my ($node, $sql, %options) = @_;
	my $database   = $options{database} // 'postgres';
	my $connection = join ' ', $options{connstr} // $node->connstr($database),
	  map { "$_='@{[ $options{$_} =~ s/(['\\])/\\$1/gr ]}'" } grep { $options{$_} } qw(user replication);
	return run_script($connection, with_destination_server($node, $database, $sql), $options{on_error_stop} // 1);
}

sub sql
{
	my ($node, $sql, %options) = @_;
	my ($out, $err) = try_sql($node, $sql, %options);
	die "$sql\n$err" if $err =~ /ERROR|FATAL|error:|connection .*lost/;
	return $out;
}

sub wait_for
{
	my ($node, $condition) = @_;
	my ($out, $err);
	for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
	{
		($out, $err) = try_sql($node, "SELECT $condition", on_error_stop => 0);
		return 1 if $out eq 't' && $err eq '';
		Time::HiRes::sleep(0.1);
	}
	die "timed out waiting for $condition, which gave: $out$err";
}

# Stops a process of the node at a moment when its row in pg_stat_activity meets a condition.
# Returns its pid, for the signal that continues or kills it.
sub suspend_process
{
	my ($node, $condition) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	while (time < $deadline)
	{
		my $pid = sql($node, "SELECT min(pid) FROM pg_stat_activity WHERE $condition") or next;
		kill 'STOP', $pid;
		return $pid if sql($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid AND $condition");
		kill 'CONT', $pid;
	}
	die "timed out waiting for a process with $condition";
}

# So that the next run has a new process, and a new connection.
sub end_idle_workers
{
	my ($node) = @_;
	my $workers = "FROM pg_stat_activity WHERE backend_type = 'incsync worker'";
	sql($node, "SELECT pg_terminate_backend(pid) $workers") while sql($node, "SELECT count(*) $workers");
}

# How pg_stat_activity shows one of incsync's wait events, which have no names before PostgreSQL 17.
sub wait_event_named
{
	my ($node, $name) = @_;
	return sql($node, 'SHOW server_version_num') >= 170000 ? $name : 'Extension';
}

sub has_extension
{
	my ($node, $name) = @_;
	return sql($node, "SELECT count(*) FROM pg_available_extensions WHERE name = '$name'");
}

# One that sorts unlike "C", as SQL.
sub natural_collation
{
	my ($node) = @_;
	return '"und-x-icu"' if sql($node, "SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'");
	diag 'SKIPPED: collations that sort differently, since this PostgreSQL has no ICU';
	return '"POSIX"';
}

sub rows_of
{
	my ($node, $table, %options) = @_;
	return sql($node, "SELECT t::text COLLATE \"C\" FROM $table t ORDER BY 1", %options);
}

# Compares by text, outside incsync. Either table may be a subquery.
sub same_rows
{
	my ($source, $original, $destination, $copy, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $expected = rows_of($source, $original);
	die "$original is empty, so comparing it proves nothing" if $expected eq '';
	is(rows_of($destination, $copy), $expected, $name);
}

# A stream from src.NAME to dst.NAME, by the column "c" unless $more says otherwise. Returns the messages.
sub create_stream
{
	my ($destination, $source_argument, $name, $more) = @_;
	my @arguments = ("'$name'", $source_argument, "'src.$name'", "'dst.$name'");
	push @arguments, "'c'" unless ($more // '') =~ /\b(cursor_column|mode) =>/;
	my ($out, $err) = try_sql($destination, 'SELECT incsync_create_stream(' . join(', ', @arguments, $more // ()) . ')');
	die $err if $err =~ /ERROR/;
	return $err;
}

# Returns the messages.
sub run_stream
{
	my ($destination, $name, $options) = @_;
	my ($out, $err) = try_sql($destination,
		"SELECT status FROM incsync_run('$name', options => '{@{[ $options // '' ]}}')");
	die "stream $name did not succeed: $err" unless $out eq 'succeeded';
	return $err;
}

# Returns "read|inserted|updated|unchanged".
sub run_counts
{
	my ($destination, $name, $options) = @_;
	return sql($destination, "SELECT rows_read, rows_inserted, rows_updated, rows_unchanged
		FROM incsync_run('$name', options => '{@{[ $options // '' ]}}')");
}

sub run_fails
{
	my ($destination, $stream, $pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my (undef, $err) = try_sql($destination, "SELECT incsync_run('$stream')");
	like($err, qr/ERROR: .*$pattern/s, $name);
}

# Returns "missing|extra|different|repaired".
sub verify
{
	my ($destination, $name, $repair) = @_;
	return sql($destination, "SELECT missing, extra, different, repaired FROM incsync_verify('$name', @{[ $repair ? 'true' : 'false' ]})");
}

# A session in an open transaction, which has run $sql. Returns a function that runs more, and commits.
sub begin_session
{
	my ($node, $sql) = @_;
	my $session = $node->background_psql('postgres');
	$session->query_safe("BEGIN; @{[ $sql // '' ]}");
	return sub {
		my ($more) = @_;
		$session->query_safe("$more;") if $more;
		$session->query_safe('COMMIT') unless ($more // '') =~ /PREPARE TRANSACTION/;
		$session->quit;
	};
}

# Runs a subtest's body while PgBouncer pools one connection to the node, in transaction mode. The body gets
# the way to it, and a function that returns the process and the settings of that connection.
sub with_pgbouncer
{
	my ($node, $user, $test) = @_;
	my ($program) = grep { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
	unless ($program)
	{
		diag 'Skipping the PgBouncer test, since it is not installed. make test installs it.';
		plan skip_all => 'no pgbouncer';
	}

	my $directory = PostgreSQL::Test::Utils::tempdir();
	my $port      = PostgreSQL::Test::Cluster::get_free_port();
	append_to_file("$directory/pgbouncer.ini", join "\n", '[databases]', 'pooled = ' . $node->connstr('postgres') . " user=$user", '[pgbouncer]',
		'listen_addr = 127.0.0.1', "listen_port = $port", 'unix_socket_dir =', 'auth_type = any', 'pool_mode = transaction', 'default_pool_size = 1', '');
	my $pooler   = IPC::Run::start([ $program, "$directory/pgbouncer.ini" ], '>&', "$directory/log");
	my $conninfo = "host=127.0.0.1 port=$port dbname=pooled";
	my $settings = sub {
		(try_sql($node, "SELECT pg_backend_pid(), md5(string_agg(name || setting, '' ORDER BY name)) FROM pg_settings WHERE name !~ '^plpgsql'", connstr => $conninfo))[0];
	};
	my $worked = eval {
		# Until it listens, psql may be gone before it has got its input.
		for (1 .. 200) { last if eval { $settings->() }; sql($node, 'SELECT pg_sleep(0.05)') }
		like($settings->(), qr/^\d+\|\w{32}$/, 'is up');
		$test->($conninfo, $settings);
		1;
	};
	$pooler->kill_kill;
	die $@ unless $worked;
}

# The primary needs wal_level = replica and max_wal_senders.
sub start_standby
{
	my ($primary, $name, @settings) = @_;
	my $standby = PostgreSQL::Test::Cluster->new($name);
	$primary->backup($name);
	$standby->init_from_backup($primary, $name, has_streaming => 1);
	$standby->append_conf('postgresql.conf', join "\n", @settings);
	$standby->start;
	return $standby;
}

# Returns a function that waits for the end, and returns the output and the messages.
sub start_in_background
{
	my ($node, $sql, $application) = @_;
	my ($out, $err) = ('', '');
	my $connection = $node->connstr('postgres') . ' application_name=' . ($application // 'background');
	my $process = IPC::Run::start([ qw(psql -XqAt -d), $connection, map { ('-c', $_) } ref $sql ? @$sql : $sql ],
		'>', \$out, '2>', \$err, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
	return sub { $process->finish; chomp $out; return ($out, $err); };
}

# The commit is then in the log, but waits for a standby, and so no session sees it. Returns a function that ends the wait.
sub commit_invisibly
{
	my ($node, $sql) = @_;

	# The checkpointer tells the other processes that there is a standby to wait for.
	sql($node, $_) for "ALTER SYSTEM SET synchronous_standby_names = 'absent'", 'ALTER SYSTEM SET synchronous_commit = local', 'SELECT pg_reload_conf()', 'CHECKPOINT', 'CHECKPOINT';
	my $finish = start_in_background($node, "SET synchronous_commit = on; $sql");
	wait_for($node, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')");
	return sub {
		sql($node, $_) for 'ALTER SYSTEM RESET synchronous_standby_names', 'ALTER SYSTEM RESET synchronous_commit', 'SELECT pg_reload_conf()';
		$finish->();
	};
}

# Makes the write of a row that meets a condition wait. Returns a function that waits
# until one does, and a function that lets it go on.
sub gate_on_table
{
	my ($node, $table, $condition) = @_;
	sql($node, "CREATE OR REPLACE FUNCTION public.wait_at_gate() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(42); RETURN NEW; END';
		CREATE OR REPLACE TRIGGER gate BEFORE INSERT ON $table FOR EACH ROW WHEN ($condition)
			EXECUTE FUNCTION public.wait_at_gate()");
	my $keeper = $node->background_psql('postgres');
	$keeper->query_safe('SELECT pg_advisory_lock(42)');
	return (sub { wait_for($node, 'EXISTS (SELECT FROM pg_locks WHERE objid = 42 AND objsubid = 1 AND NOT granted)') },
		sub { $keeper->quit });
}

1;
