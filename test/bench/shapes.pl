# Times incsync beside the COPY pipe and postgres_fdw on other tables and links than speed.pl has.
use strict;
use warnings;

use Bench    qw(median psql_command sql);
use IPC::Run qw(run);
use SlowLink;
use Time::HiRes qw(time);

my ($socket_directory, $source, $destination, $password) = @ARGV;
my $rows   = $ENV{ROWS}   // 1_000_000;
my $rounds = $ENV{ROUNDS} // 5;
local $| = 1;

Bench::use_servers($socket_directory, $source, $password);

# No two documents are alike, so that none is spared its parsing.
my $narrow = "n % 1000 AS customer, (n % 9973 / 100.0)::numeric(12,2) AS amount, md5(n::text) AS note, jsonb_build_object('order', n, 'channel', 'web') AS attrs";
my $wide   = join ', ', $narrow, map { ("n + $_ AS n$_", "md5((n + $_)::text) AS t$_") } 1 .. 25;
my @shapes = (
	{ name => 'A `bigint` key', key => 'n::bigint',                  columns => $narrow, rows => $rows },
	{ name => 'A `text` key',   key => "'order-' || md5(n::text)",   columns => $narrow, rows => $rows },
	{ name => 'A `uuid` key',   key => 'md5(n::text)::uuid',         columns => $narrow, rows => $rows },
	{ name => '56 columns',     key => 'n::bigint',                  columns => $wide,   rows => $rows / 5 },
	{ name => 'A delay of 20 ms', key => 'n::bigint', columns => $narrow, rows => $rows, delay => 0.02 });

sub connect_through
{
	my ($port) = @_;
	my $conninfo = Bench::conninfo() =~ s/port=\d+/port=$port/r;
	sql($destination, "SELECT incsync_alter_source('shop', 'port=$port')", "ALTER SERVER fdw OPTIONS (SET port '$port')");
	return $conninfo;
}

sub seconds_of
{
	my ($table, $work) = @_;
	sql($_, 'CHECKPOINT') for $source, $destination;
	my $start = time;
	$work->();
	my $seconds = time - $start;
	my $digest  = 'SELECT count(*), sum(hashtextextended(t::text, 0)) FROM %s t';
	die "$table is a wrong copy\n" if sql($destination, sprintf $digest, $table) ne sql($source, sprintf $digest, 'shaped');
	return $seconds;
}

sub one_round
{
	my ($shape, $conninfo, $round) = @_;
	my $names  = sql($source, "SELECT string_agg(format('%1\$I = excluded.%1\$I', attname), ', ') FROM pg_attribute WHERE attrelid = 'shaped'::regclass AND attnum > 1");
	my $run    = sub { sql($destination, "SELECT incsync_run('own')") };
	my $pipe   = sub { run([ qw(psql -Xq), $conninfo, '-c', 'COPY shaped TO STDOUT (FORMAT binary)' ], '|', psql_command($destination, '\copy peer FROM pstdin (FORMAT binary)'), '>', \my $out) or die "pipe failed\n" };
	my $since  = sql($source, 'SELECT now()');
	my $upsert = sub { sql($destination, "INSERT INTO peer SELECT * FROM shaped WHERE updated_at > '$since' ON CONFLICT (id) DO UPDATE SET $names") };
	my @order  = $round % 2 ? qw(own peer) : qw(peer own);

	sql($destination, "SELECT incsync_drop_stream('own', true)", 'DROP TABLE IF EXISTS own, peer', "SELECT incsync_create_stream('own', 'shop', 'shaped', 'own', 'updated_at')",
		'CREATE TABLE peer (LIKE own INCLUDING ALL)');
	push @{ $shape->{copy}{$_} }, seconds_of($_, $_ eq 'own' ? $run : $pipe) for @order;
	sql($source, "UPDATE shaped SET amount = amount + 1, updated_at = clock_timestamp() WHERE customer % 10 = $round", 'VACUUM ANALYZE shaped');
	sql($destination, 'VACUUM ANALYZE own, peer');
	push @{ $shape->{changes}{$_} }, seconds_of($_, $_ eq 'own' ? $run : $upsert) for @order;
}

sub cells
{
	my ($seconds) = @_;
	my ($own, $peer) = map { median(@$_) } @$seconds{qw(own peer)};
	return sprintf '%.2f s | %.2f s (%.2fx)', $own, $peer, $peer / $own;
}

sql($destination, 'CREATE EXTENSION incsync', 'CREATE EXTENSION postgres_fdw', "SELECT incsync_create_source('shop', '@{[ Bench::conninfo() ]}')",
	"CREATE SERVER fdw FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$source', dbname 'postgres', fetch_size '10000')",
	"CREATE USER MAPPING FOR postgres SERVER fdw OPTIONS (user 'postgres', password '$password')");
print "\n| Table | Rows | First copy | The `COPY` pipe | A tenth changed | `postgres_fdw` |\n|---|---|---|---|---|---|\n";
for my $shape (@shapes)
{
	my $link     = $shape->{delay} && SlowLink->start($source, $shape->{delay});
	my $conninfo = connect_through($link ? $link->port : $source);
	sql($source, 'DROP TABLE IF EXISTS shaped',
		"CREATE TABLE shaped AS SELECT $shape->{key} AS id, $shape->{columns}, timestamptz '2024-01-01' + n * interval '1 s' AS updated_at FROM generate_series(1, $shape->{rows}) n",
		'ALTER TABLE shaped ADD PRIMARY KEY (id)', 'CREATE INDEX ON shaped (updated_at)', 'VACUUM ANALYZE shaped');
	sql($destination, 'DROP FOREIGN TABLE IF EXISTS shaped', 'IMPORT FOREIGN SCHEMA public LIMIT TO (shaped) FROM SERVER fdw INTO public');
	one_round($shape, $conninfo, $_) for 1 .. $rounds;
	printf "| %s | %d | %s | %s |\n", @$shape{qw(name rows)}, map { cells($shape->{$_}) } qw(copy changes);
}
