# Times incsync and its peers in turn, and checks that each made a true copy.
use strict;
use warnings;

use Bench       qw(create_orders insert_orders median psql_command run_stream_for_memory sql);
use Chart;
use IPC::Run    qw(run);
use Proxy;
use Time::HiRes qw(time);

my ($socket_directory, $source, $destination, $password) = @ARGV;
my $rows       = $ENV{ROWS}       // 2_000_000;
my $rounds     = $ENV{ROUNDS}     // 5;
my $large_rows = $ENV{LARGE_ROWS} // 10 * $rows;

Bench::use_servers($socket_directory, $source, $password);
my $conninfo = Bench::conninfo();
my $definition = Bench::orders_definition();
my @updated = qw(customer_id status amount note token attrs paid created_at updated_at);
my $columns = join ', ', 'id', @updated;
my $upsert  = 'ON CONFLICT (id) DO UPDATE SET ' . join ', ', map { "$_ = excluded.$_" } @updated;
my $changed = "updated_at > '2025-01-01'";
my (%seconds, %figures);
local $| = 1;

sub wait_until
{
	my ($port, $condition) = @_;
	sql($port, "DO \$\$ BEGIN FOR i IN 1..60000 LOOP PERFORM pg_stat_clear_snapshot();
		IF $condition THEN RETURN; END IF; PERFORM pg_sleep(0.01); END LOOP;
		RAISE 'timed out'; END \$\$");
}

# With no output to wait for, IPC::Run would notice the end up to half a second late.
sub pipe_from_source
{
	my ($copy_out, @receive) = @_;
	run(psql_command('tcp', $copy_out), '|', psql_command($destination, @receive), '>', \my $output) or die "pipe failed\n";
}

# A tenth of the table: three quarters scattered updates, one quarter inserts.
sub change_source_table
{
	sql($source, "UPDATE orders SET amount = amount + 1, updated_at = clock_timestamp()
		WHERE id * 7919 % 40 < 3");
	insert_orders($source, $rows + 1, $rows + $rows / 40, 'clock_timestamp()');
	sql($source, 'VACUUM ANALYZE orders');
}

sub create_stream
{
	my ($table, $options) = @_;
	sql($destination, "SELECT incsync_drop_stream('$table', true)",
		"SELECT incsync_create_stream('$table', 'shop', 'orders', '$table', 'updated_at', options => '$options')");
}

sub fdw_upsert
{
	my ($where) = @_;
	sql($destination, "INSERT INTO by_fdw SELECT * FROM remote_orders WHERE $where $upsert");
}

sub staged_upsert
{
	my ($where) = @_;
	pipe_from_source("COPY (SELECT * FROM orders WHERE $where) TO STDOUT",
		'CREATE TEMP TABLE stage (LIKE by_stage)', '\copy stage FROM pstdin',
		"INSERT INTO by_stage SELECT * FROM stage $upsert");
}

sub subscribe
{
	sql($destination, "CREATE SUBSCRIPTION orders CONNECTION '$conninfo' PUBLICATION orders WITH (binary)");
	wait_until($destination, "(SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel)");
}

sub catch_up_subscription
{
	sql($destination, 'ALTER SUBSCRIPTION orders ENABLE');
	wait_until($destination, "EXISTS (SELECT FROM orders WHERE id = $rows + $rows / 40)");
}

# As incsync does, it copies with two workers, and builds only the primary key.
# It gets a process group of its own, since it ends the whole group when it fails.
sub clone_with_pgcopydb
{
	open my $filters, '>', 'filters.ini' or die "filters.ini: $!";
	print {$filters} "[include-only-table]\npublic.orders\n[exclude-index]\npublic.orders_updated_at_idx\n";
	close $filters;
	my @options = ('--source', $conninfo, '--target', "host=$socket_directory port=$destination user=postgres dbname=cloned", '--dir', "$socket_directory/pgcopydb");
	my $output;
	run([ qw(setsid --wait pgcopydb clone --restart --filters filters.ini --table-jobs 2 --split-tables-larger-than 200MB), @options ], '>&', \$output) or die $output;
}

sub copy_with_mimeo
{
	sql($destination, "SELECT mimeo.updater_maker('public.orders', 'time', 'updated_at', 1, '0 seconds', 'public.by_mimeo', p_index => false)");
}

# The stream and its table have the same name. $current is SQL for the rows that must equal the source's.
sub stream_method
{
	my ($name, $table, $options, $current) = @_;
	my $run = sub { sql($destination, "SELECT incsync_run('$table')") };
	return { name => $name, table => $table, options => $options, current => $current, map { $_ => $run } qw(first_copy changes reread) };
}

my @methods = (
	stream_method('incsync', 'by_incsync', '{}'),
	stream_method('incsync, one worker', 'by_one', '{"parallel": 1}'),
	stream_method('incsync, append', 'by_append', '{"write_mode": "append"}',
		"(SELECT DISTINCT ON (id) $columns FROM by_append ORDER BY id DESC, _incsync_seq DESC)"),
	stream_method('incsync, scd2', 'by_scd2', '{"write_mode": "scd2"}', "(SELECT $columns FROM by_scd2 WHERE _incsync_valid_to IS NULL)"),
	{ %{ stream_method('incsync, mode log', 'by_log', '{"mode": "log"}') }, reread => undef },
	stream_method('incsync, through a transform', 'by_transform',
		'{"transform": "SELECT ' . $columns =~ s/status/lower(status) AS status/r . ' FROM source"}'),
	{
		name       => 'postgres_fdw upsert',
		table      => 'by_fdw',
		first_copy => sub { fdw_upsert('true') },
		changes    => sub { fdw_upsert($changed) },
		reread     => sub { fdw_upsert($changed) },
	},
	{
		name       => 'text COPY to a temp table, upsert',
		table      => 'by_stage',
		first_copy => sub { staged_upsert('true') },
		changes    => sub { staged_upsert($changed) },
	},
	{
		name       => 'binary COPY pipe (no merge)',
		table      => 'by_pipe',
		first_copy => sub {
			pipe_from_source('COPY orders TO STDOUT (FORMAT binary)',
				'\copy by_pipe FROM pstdin (FORMAT binary)');
		},
	},
	{ name => 'pgcopydb (no merge)', table => 'orders', database => 'cloned', first_copy => \&clone_with_pgcopydb, makes_table => 1 },
	{
		name        => 'mimeo',
		table       => 'by_mimeo',
		first_copy  => \&copy_with_mimeo,
		changes     => sub { sql($destination, "SELECT mimeo.refresh_updater('public.by_mimeo')") },
		makes_table => 1,
	},
	{
		name       => 'logical replication',
		table      => 'orders',
		first_copy => \&subscribe,
		changes    => \&catch_up_subscription,
	});

sub fingerprint
{
	my ($port, $table, $database) = @_;
	return sql($port, $database ? "\\connect $database" : (), "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM $table t");
}

# The system drops idle files from its cache, which would favour a method that follows one like it.
sub warm_caches
{
	my ($table) = @_;
	my $prewarm = "SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relkind IN ('r', 'i') AND relname ~ ";
	sql($destination, "$prewarm '^$table(\$|_)'");
	sql($source, "$prewarm '^orders'", "SELECT length(pg_read_binary_file('pg_wal/' || name)) FROM pg_ls_waldir()
		WHERE name BETWEEN (SELECT pg_walfile_name(min(restart_lsn)) FROM pg_replication_slots) AND pg_walfile_name(pg_current_wal_lsn())");
}

sub time_phase
{
	my ($phase) = @_;
	my $expected = fingerprint($source, 'orders');
	for my $method (grep { $_->{$phase} } @methods)
	{
		sql($destination, "VACUUM ANALYZE $method->{table}") unless $phase eq 'first_copy';
		sql($_, 'CHECKPOINT') for $source, $destination;
		warm_caches($method->{table});
		my $position = sql($destination, 'SELECT pg_current_wal_insert_lsn()');
		my $start    = time;
		$method->{$phase}->();
		push @{ $seconds{ $method->{name} }{$phase} }, time - $start;
		push @{ $figures{"$method->{name} $phase WAL"} },
		  sql($destination, "SELECT (pg_current_wal_insert_lsn() - '$position') / 1e6");
		die "$method->{name} made a wrong copy\n" if fingerprint($destination, $method->{current} // $method->{table}, $method->{database}) ne $expected;
	}
}

sub idle_milliseconds
{
	sql($_, 'CHECKPOINT') for $source, $destination;
	my $timings = sql($destination, '\timing on', ("SELECT incsync_run('by_incsync')") x 21);
	return median($timings =~ /^Time: ([\d.]+) ms/mg);
}

sub drop_tables
{
	sql($destination, 'DELETE FROM mimeo.refresh_config', 'DROP DATABASE IF EXISTS cloned', 'CREATE DATABASE cloned', map { "DROP TABLE IF EXISTS $_->{table}" } @methods);
}

sub one_round
{
	create_orders($source, $rows);
	sql($source, 'DROP PUBLICATION IF EXISTS orders', 'CREATE PUBLICATION orders FOR TABLE orders');
	drop_tables();
	$_->{options} ? create_stream($_->{table}, $_->{options}) : sql($destination, "CREATE TABLE $_->{table} ($definition, PRIMARY KEY (id))")
	  for grep { !$_->{makes_table} } @methods;
	time_phase('first_copy');

	wait_until($destination, "(SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel)");
	sql($destination, 'ALTER SUBSCRIPTION orders DISABLE');
	wait_until($source, 'NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)');
	change_source_table();
	time_phase('changes');
	sql($destination, 'DROP SUBSCRIPTION orders', "SELECT incsync_drop_stream('by_log')");

	sql($destination, "SELECT incsync_reset(name, '2025-01-01') FROM incsync.streams");
	time_phase('reread');
}

# A first copy, then a merge of every row, then runs with nothing to do.
sub measure_at_size
{
	my ($count) = @_;
	drop_tables();
	create_orders($source, $count);
	create_stream('by_incsync', '{}');
	sql($_, 'CHECKPOINT') for $source, $destination;
	my $loading = run_stream_for_memory($destination, 'by_incsync');
	my $seconds = sql($destination, "SELECT extract(epoch FROM duration) FROM incsync.runs WHERE stream = 'by_incsync'");
	sql($destination, "UPDATE by_incsync SET paid = NULL WHERE id <= $rows / 4",
		"SELECT incsync_reset('by_incsync', '2020-01-01')");
	my $merging = run_stream_for_memory($destination, 'by_incsync');
	die "incsync made a wrong copy\n"
	  if fingerprint($destination, 'by_incsync') ne fingerprint($source, 'orders');
	printf "| %d | %.1f s | %.0f MB | %.0f MB | %.1f ms |\n", $count, $seconds, $loading, $merging, idle_milliseconds();
}

# Damages ten rows of a fresh copy, and counts what crosses the connection to find them.
sub measure_verify
{
	my $proxy = Proxy->start(socket => "$socket_directory/.s.PGSQL.$source");
	sql($destination, "SELECT incsync_alter_source('shop', 'port=@{[ $proxy->port ]}')",
		'DELETE FROM by_incsync WHERE id IN (1, 2, 3)', 'INSERT INTO by_incsync (id) VALUES (-1), (-2), (-3)',
		"UPDATE by_incsync SET amount = -1 WHERE id % ($rows / 4) = 4");
	my $start   = time;
	my $found   = sql($destination, "SELECT missing, extra, different FROM incsync_verify('by_incsync')");
	my $elapsed = time - $start;
	die "incsync_verify found $found\n" if $found ne '3|3|4';
	my ($moved, $size) = ($proxy->bytes_moved, sql($source, "SELECT pg_table_size('orders')"));
	sql($destination, "SELECT incsync_alter_source('shop', 'port=$source')");
	return sprintf "\nincsync_verify found the 10 differences among %d rows in %.1f s, and moved %.0f kB: %.3f%% of the table's %.0f MB.\n",
	  $rows, $elapsed, $moved / 1e3, 100 * $moved / $size, $size / 1e6;
}

# What each round trip adds under a delay, less those of a bare connection with one query.
sub measure_round_trips
{
	my $delay = 0.02;
	my (@runs, @connections);
	for my $proxy (map { Proxy->start(socket => "$socket_directory/.s.PGSQL.$source", delay => $_) } 0, $delay)
	{
		sql($destination, "SELECT incsync_alter_source('shop', 'port=@{[ $proxy->port ]}')");
		push @runs, idle_milliseconds();
		push @connections, median(sql($destination, '\timing on', ("SELECT incsync_discover('shop', 'none')") x 21) =~ /^Time: ([\d.]+) ms/mg);
	}
	sql($destination, "SELECT incsync_alter_source('shop', 'port=$source')");
	return sprintf "With %.0f ms of delay, a run with nothing to do takes %.0f ms: %.1f round trips after connecting.\n", 1000 * $delay, $runs[1],
	  1 + ($runs[1] - $runs[0] - $connections[1] + $connections[0]) / (1000 * $delay);
}

sub draw_chart
{
	my %titles = (first_copy => "First copy of @{[ $rows / 1e6 ]}M rows", changes => "@{[ $rows / 1e4 ]}k changes");
	my @panels;
	for my $phase (qw(first_copy changes))
	{
		my @names = grep { $seconds{$_}{$phase} && !/append|scd2|transform/ } sort keys %seconds;
		push @panels, [ $titles{$phase}, map { [ $_, median(@{ $seconds{$_}{$phase} }) ] } @names ];
	}
	open my $file, '>', 'docs/benchmarks.svg' or die "docs/benchmarks.svg: $!";
	print {$file} Chart::svg(@panels);
	close $file;
}

sub time_cell
{
	my ($name, $phase) = @_;
	my $times = $seconds{$name}{$phase} or return '';
	return sprintf '%.2f s (%.2fx)', median(@$times), median(@$times) / median(@{ $seconds{incsync}{$phase} });
}

sub rounds_cell
{
	my ($name, $phase) = @_;
	return join ', ', map { sprintf '%.2f', $_ } @{ $seconds{$name}{$phase} // [] };
}

sub print_table
{
	my ($cell) = @_;
	printf "| Method | First copy, %d rows | %d changes | The same again, unchanged |\n|---|---|---|---|\n",
	  $rows, $rows / 10;
	for my $name (map { $_->{name} } @methods)
	{
		printf "| %s | %s |\n", $name, join ' | ', map { $cell->($name, $_) } qw(first_copy changes reread);
	}
}

sub report_times
{
	print "\nSeconds in each round.\n\n";
	print_table(\&rounds_cell);
	printf "\nMedian of %d rounds; in brackets, as a multiple of incsync's time.\n\n", $rounds;
	print_table(\&time_cell);
	printf "\nWAL written for the unchanged rows: incsync %.2f MB, postgres_fdw upsert %.2f MB.\n",
	  map { median(@{ $figures{"$_ reread WAL"} }) } 'incsync', 'postgres_fdw upsert';
}

sql($_, 'CREATE EXTENSION pg_prewarm') for $source, $destination;
sql($destination, 'CREATE EXTENSION incsync', 'CREATE EXTENSION postgres_fdw',
	"SELECT incsync_create_source('shop', '$conninfo')",
	"CREATE SERVER fdw FOREIGN DATA WRAPPER postgres_fdw
		OPTIONS (host '127.0.0.1', port '$source', dbname 'postgres', fetch_size '10000')",
	"CREATE USER MAPPING FOR postgres SERVER fdw OPTIONS (user 'postgres', password '$password')",
	'CREATE SCHEMA mimeo', 'CREATE EXTENSION dblink', 'CREATE EXTENSION mimeo SCHEMA mimeo',
	"INSERT INTO mimeo.dblink_mapping_mimeo VALUES (1, 'host=127.0.0.1 port=$source dbname=postgres', 'postgres', '$password')",
	"CREATE FOREIGN TABLE remote_orders ($definition) SERVER fdw OPTIONS (table_name 'orders')");

my $turn = 5;
print sql($destination, 'SELECT version()'), "\n";
for my $round (1 .. $rounds)
{
	print "Round $round of $rounds\n";
	one_round();

	# The first method to run pays for memory and disk blocks that are new.
	push @methods, splice @methods, 0, $turn;
}
unshift @methods, pop @methods for 1 .. $rounds * $turn;
report_times() if $rounds > 0;
draw_chart()   if $rounds > 0;

print "\n| Rows | First copy | Worker memory, first copy | Worker memory, backlog | Run with nothing to do |\n|---|---|---|---|---|\n";
measure_at_size($rows);
my $verification = measure_round_trips() . measure_verify();
measure_at_size($large_rows) if $large_rows > 0;
print $verification;
