# Times a first copy to Iceberg beside psycopg with pyiceberg, ages a table by many small runs, and looks at large ones.
use strict;
use warnings;

use Bench       qw(create_orders median run_stream_for_memory sql);
use File::Find  qw(find);
use File::Path  qw(remove_tree);
use IPC::Run    qw(run);
use JSON::PP    qw(decode_json);
use List::Util  qw(max sum);
use Time::HiRes qw(time);

my ($folder, $source, $destination, $password) = @ARGV;
my $rows   = $ENV{ROWS}   // 2_000_000;
my $rounds = $ENV{ROUNDS} // 5;
my $python = "$ENV{LAKE_BINDIR}/python3";
local $| = 1;

sub create_lake
{
	my ($name, $options) = @_;
	sql($destination, "SELECT incsync_drop_stream('$name', true)");
	remove_tree("$folder/$name");
	sql($destination, "SELECT incsync_create_stream('$name', 'shop', 'orders', 'file://$folder/$name', 'updated_at', options => '{\"format\": \"iceberg\"@{[ $options // '' ]}}')");
}

sub time_run
{
	my ($name) = @_;
	my $start = time;
	sql($destination, "SELECT incsync_run('$name')");
	return time - $start;
}

sub time_peer
{
	my ($method) = @_;
	remove_tree("$folder/peer");
	run([ $python, 'test/python/copy_orders.py', $method, Bench::conninfo(), "$folder/peer" ], '>', \my $out) or die "the peer has failed\n";
	my ($seconds, $copied) = split ' ', $out;
	die "the peer has copied $copied rows\n" if $copied != $rows;
	return $seconds;
}

# The median of five reads by pyiceberg, which must find the source's rows.
sub time_reading
{
	my ($name) = @_;
	run([ $python, 'test/python/lake.py' ], '<', \qq("[seconds_to_read('file://$folder/$name') for _ in range(5)]"\n), '>', \my $out) or die "pyiceberg has failed\n";
	my $reads = decode_json($out)->{value} // die $out;
	die "$name is wrong\n" if $reads->[0][1] ne sql($source, 'SELECT count(*), sum(id), sum(amount) FROM orders');
	return median(map { $_->[0] } @$reads);
}

sub change
{
	my ($count, $of, $offset) = @_;
	sql($source, "UPDATE orders SET amount = amount + 1, updated_at = clock_timestamp()
		WHERE id = ANY (ARRAY(SELECT (n * $count * 7919::bigint + $offset * 104729::bigint + n * n) % $of + 1 FROM generate_series(1, $count) n))");
}

sub sizes_in
{
	my ($path) = @_;
	my %sizes;
	find(sub { $sizes{$File::Find::name} = -s if -f }, $path);
	return \%sizes;
}

sub first_copy
{
	my %seconds;
	create_orders($source, $rows);
	for (1 .. $rounds)
	{
		for my $workers (2, 1)
		{
			create_lake('fresh', qq(, "parallel": $workers));
			push @{ $seconds{"incsync, parallel $workers"} }, time_run('fresh');
		}
		push @{ $seconds{"psycopg's $_ and pyiceberg"} }, time_peer($_) for qw(fetch copy);
	}
	time_reading('fresh');
	print "\n| First copy of $rows rows | Time | Ratio |\n|---|---|---|\n";
	printf "| %s | %.2f s | %.2fx |\n", $_, median(@{ $seconds{$_} }), median(@{ $seconds{$_} }) / median(@{ $seconds{'incsync, parallel 2'} }) for sort keys %seconds;
}

sub many_runs
{
	my ($size, $runs) = ($rows / 2, $rows / 2000);
	my (@seconds, @files);
	create_orders($source, $size);
	create_lake('aged');
	time_run('aged');
	for my $run (1 .. $runs)
	{
		change(100, $size, $run);
		push @seconds, time_run('aged');
		push @files, sql($destination, "SELECT count(*) FROM incsync.lake_files WHERE stream = 'aged' AND kind IN ('data', 'deletes') AND retired_sequence IS NULL");
	}
	create_lake('fresh');
	time_run('fresh');
	my ($aged, $fresh) = map { time_reading($_) } qw(aged fresh);
	printf "\n%d runs of 100 changes on %d rows took %.0f ms each, and %.2f s at most. They left %d data and delete files, and %d at most.\n", $runs, $size, 1000 * median(@seconds),
	  max(@seconds), $files[-1], max(@files);
	printf "pyiceberg reads that table in %.2f s: %.2fx the %.2f s of a fresh copy.\n", $aged, $aged / $fresh, $fresh;
	sql($destination, "SELECT incsync_drop_stream('aged')");

	# What the reader pays for there being any deletes, which no tidying can save.
	change(100, $size, 0);
	time_run('fresh');
	my $touched = time_reading('fresh');
	printf "After only one such run it takes %.2f s: %.2fx.\n", $touched, $touched / $fresh;
}

sub large_tables
{
	my $size = $rows / 2;
	print "\n| Rows | Worker's private memory in a first copy | 1,000 changes write | and take |\n|---|---|---|---|\n";
	for my $next (map { $rows * $_ } 1, 5, 10)
	{
		Bench::insert_orders($source, $size + 1, $next, 'stamp');
		sql($source, 'VACUUM ANALYZE orders');
		$size = $next;
		create_lake('fresh', ', "parallel": 1');
		my $memory = run_stream_for_memory($destination, 'fresh');
		my $before = sizes_in("$folder/fresh");
		change(1000, $size, 1);
		my $seconds = time_run('fresh');
		my $after   = sizes_in("$folder/fresh");
		printf "| %d | %.0f MB | %.0f kB | %.2f s |\n", $size, $memory, sum(map { $before->{$_} ? 0 : $after->{$_} } keys %$after) / 1000, $seconds;
	}
}

Bench::use_servers($folder, $source, $password);
sql($destination, 'CREATE EXTENSION incsync', "SELECT incsync_create_source('shop', '@{[ Bench::conninfo() ]}')");
first_copy();
many_runs();
large_tables();
