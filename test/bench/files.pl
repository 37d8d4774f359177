# Times an export to partitioned Parquet beside psql's \copy, and compares its size with DuckDB's.
use strict;
use warnings;

use Bench       qw(create_orders median run_stream_for_memory sql);
use File::Find  qw(find);
use File::Path  qw(remove_tree);
use IPC::Run    qw(run);
use Time::HiRes qw(time);

my ($folder, $source, $destination, $password) = @ARGV;
my $rows   = $ENV{ROWS}   // 2_000_000;
my $rounds = $ENV{ROUNDS} // 3;
my $lake   = "$folder/lake";
my $totals = 'count(*), sum(id), sum(amount), sum(length(note)), count(DISTINCT token)';
local $| = 1;

sub duckdb
{
	my ($sql) = @_;
	run([ qw(duckdb -batch -list -noheader -c), "SET autoinstall_known_extensions = false; $sql" ], '>', \my $out) or die "$sql failed\n";
	chomp $out;
	return $out;
}

sub megabytes_in
{
	my ($path) = @_;
	my $bytes = 0;
	find(sub { $bytes += -s if -f }, $path);
	return $bytes / 1e6;
}

sub seconds_for
{
	my ($work) = @_;
	sql($_, 'CHECKPOINT') for $source, $destination;
	my $start = time;
	$work->();
	return time - $start;
}

sub create_export
{
	my ($partitions, $options) = @_;
	remove_tree($lake);
	sql($destination, "SELECT incsync_drop_stream('lake', true)",
		"SELECT incsync_create_stream('lake', 'shop', 'orders', 'file://$lake/$partitions', 'updated_at', options => '$options')");
}

sub check_export
{
	die "incsync made a wrong export\n" if duckdb("SELECT $totals FROM '$lake/**/*.parquet'") ne sql($source, "SELECT $totals FROM orders");
	return sql($destination, 'SELECT count(*) FROM incsync.partitions');
}

Bench::use_servers($folder, $source, $password);
sql($destination, 'CREATE EXTENSION incsync', "SELECT incsync_create_source('shop', '@{[ Bench::conninfo() ]}')");
create_orders($source, $rows);

my (@copy, @export);
for (1 .. $rounds)
{
	push @copy, seconds_for(sub { sql('tcp', "\\copy orders TO '$folder/orders.csv' CSV") });
	create_export('{part_year_month}/{part_day}/{part_hour}', '{}');
	push @export, seconds_for(sub { sql($destination, "SELECT incsync_run('lake')") });
}
my $partitions = check_export();
duckdb("COPY (FROM read_parquet('$lake/**/*.parquet', hive_partitioning = false)) TO '$folder/duckdb.parquet' (COMPRESSION zstd)");
my ($size, $peer_size) = map { megabytes_in($_) } $lake, "$folder/duckdb.parquet";
printf "\n%d rows in %d partitions took %.2f s: %.2fx the %.2f s of \\copy to one CSV file.\n", $rows, $partitions, median(@export),
  median(@export) / median(@copy), median(@copy);
printf "They take %.1f MB: %.2fx the %.1f MB of one zstd file by DuckDB.\n", $size, $size / $peer_size, $peer_size;

print "\n| Partitions | Time | Worker's private memory |\n|---|---|---|\n";
sql($source, "ALTER TABLE orders ADD shipped_on date", "UPDATE orders SET shipped_on = date '2000-01-01' + (id % 10000)::int",
	'CREATE INDEX ON orders (shipped_on)', 'VACUUM FULL ANALYZE orders');
for my $layout ([ '{part_year}', '{}' ], [ '{part_year}/{part_month}/{part_day}', '{"partition_column": "shipped_on"}' ])
{
	my $memory;
	create_export(@$layout);
	my $seconds = seconds_for(sub { $memory = run_stream_for_memory($destination, 'lake') });
	printf "| %d | %.1f s | %.0f MB |\n", check_export(), $seconds, $memory;
}
