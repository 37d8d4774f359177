# Times the refresh of a dynamic table beside REFRESH MATERIALIZED VIEW, and what it costs writers.
use strict;
use warnings;

use Bench qw(median sql);

my ($folder, $source, $port, $password) = @ARGV;
my $rows       = $ENV{ROWS}       // 1_000_000;
my $large_rows = $ENV{LARGE_ROWS} // 10 * $rows;
my $query      = 'SELECT region, count(*), sum(amount) FROM orders JOIN customers USING (customer_id) GROUP BY 1';
my $run        = "SELECT incsync_run('sales')";
local $| = 1;

# Of the last statement, in a new session.
sub milliseconds
{
	my (@statements) = @_;
	return (sql($port, '\timing on', @statements) =~ /^Time: ([\d.]+) ms/mg)[-1];
}

sub require_refresh
{
	my ($kind) = @_;
	die "the refresh was not $kind\n" if sql($port, 'SELECT refresh FROM incsync.runs ORDER BY run_id DESC LIMIT 1') ne $kind;
	die "incsync made a wrong table\n" if sql($port, 'TABLE sales ORDER BY 1') ne sql($port, 'TABLE peer ORDER BY 1');
}

sub create_tables
{
	my ($count) = @_;
	sql($port, "SELECT incsync_drop_stream('sales', true)", 'DROP TABLE IF EXISTS sales, orders, customers CASCADE',
		"CREATE TABLE customers AS SELECT n AS customer_id, 'region ' || n % 50 AS region FROM generate_series(0, 99999) n",
		"CREATE TABLE orders AS SELECT n AS id, n % 100000 AS customer_id, (n % 9973 / 100.0)::numeric(12,2) AS amount, md5(n::text) AS note FROM generate_series(1, $count) n",
		'ALTER TABLE customers ADD PRIMARY KEY (customer_id)', 'ALTER TABLE orders ADD PRIMARY KEY (id)', 'VACUUM ANALYZE',
		"CREATE MATERIALIZED VIEW peer AS $query", "SELECT incsync_create_dynamic_table('sales', '$query')", 'CHECKPOINT');
}

sub time_small_changes
{
	my ($count) = @_;
	my (@own, @peer);
	create_tables($count);
	for my $round (1 .. 7)
	{
		sql($port, "UPDATE orders SET amount = amount + 1 WHERE id IN (SELECT n * ($count / 1000 - 1) + $round FROM generate_series(1, 1000) n)");
		push @own,  milliseconds($run);
		push @peer, milliseconds('REFRESH MATERIALIZED VIEW peer');
		require_refresh('incremental');
	}
	printf "| %d | %.0f ms | %.0f ms (%.1fx) |\n", $count, median(@own), median(@peer), median(@peer) / median(@own);
}

sub time_spike
{
	my (@spike, @overwrite, @peer);
	for (1 .. 3)
	{
		sql($port, 'UPDATE orders SET amount = amount + 1', 'VACUUM ANALYZE orders', 'CHECKPOINT');
		push @spike, milliseconds($run);
		push @peer,  milliseconds('REFRESH MATERIALIZED VIEW peer');
		require_refresh('rebuild');
		push @overwrite, milliseconds("SELECT incsync_run('sales', overwrite => true)");
	}
	return sprintf "With all %d rows changed it takes %.0f ms: %.2fx an overwrite with none changed, and %.2fx REFRESH.\n", $rows, median(@spike),
	  median(@spike) / median(@overwrite), median(@spike) / median(@peer);
}

sub time_writers
{
	my %writes = (
		'One INSERT'           => "INSERT INTO %s SELECT -n, 1, 1, '' FROM generate_series(1, 100000) n",
		'One UPDATE'           => 'UPDATE %s SET amount = amount + 1 WHERE id <= 100000',
		'A statement each row' => 'DO $$ BEGIN FOR n IN 1..100000 LOOP UPDATE %s SET amount = amount + 1 WHERE id = n; END LOOP; END $$');
	print "\n| Writing 100,000 rows | Without capture | With it |\n|---|---|---|\n";
	sql($port, 'CREATE TABLE bare (LIKE orders INCLUDING ALL)', 'INSERT INTO bare TABLE orders', 'VACUUM FULL ANALYZE bare, orders');
	for my $name (sort keys %writes)
	{
		my %times;
		push @{ $times{$_} }, milliseconds("VACUUM $_", 'BEGIN', sprintf $writes{$name}, $_) for (qw(bare orders)) x 5;
		my ($bare, $captured) = map { median(@$_) } @times{qw(bare orders)};
		printf "| %s | %.0f ms | %.0f ms (%.2fx) |\n", $name, $bare, $captured, $captured / $bare;
	}
}

# Each reads the same columns, so that the log is as wide for ten as for one.
sub time_ten_readers
{
	my (%times, %wal);
	for my $count (1, 10)
	{
		sql($port, "CREATE TABLE read_by_$count (LIKE orders INCLUDING ALL)", "INSERT INTO read_by_$count SELECT * FROM orders WHERE id <= 100000",
			map { "SELECT incsync_create_dynamic_table('of_${count}_$_', 'SELECT customer_id % $_ AS k, sum(amount) FROM read_by_$count GROUP BY 1')" } 1 .. $count);
	}
	for my $count ((1, 10) x 7)
	{
		my $before = sql($port, "VACUUM read_by_$count", 'SELECT pg_current_wal_insert_lsn()');
		push @{ $times{$count} }, milliseconds("DO \$\$ BEGIN FOR n IN 1..100000 LOOP UPDATE read_by_$count SET amount = amount + 1 WHERE id = n; END LOOP; END \$\$");
		push @{ $wal{$count} }, sql($port, "SELECT pg_current_wal_insert_lsn() - '$before'");
	}
	printf "\nTen dynamic tables cost a writer %.2fx the time of one, and %.2fx the WAL.\n", map { median(@{ $_->{10} }) / median(@{ $_->{1} }) } \%times, \%wal;
}

Bench::use_servers($folder, $source, $password);
sql($port, 'CREATE EXTENSION incsync');
print "\n| Rows | Refresh after 1,000 changes | REFRESH MATERIALIZED VIEW |\n|---|---|---|\n";
time_small_changes($large_rows) if $large_rows > 0;
time_small_changes($rows);
print "\n", time_spike();
time_writers();
time_ten_readers();
