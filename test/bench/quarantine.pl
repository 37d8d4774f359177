# Times a million changes of which the destination refuses ten, beside the same changes to a table that takes them all.
use strict;
use warnings;

use Bench       qw(create_orders median sql);
use Time::HiRes qw(time);

my ($socket_directory, $source, $destination, $password) = @ARGV;
my $rows    = $ENV{ROWS}   // 1_000_000;
my $rounds  = $ENV{ROUNDS} // 3;
my %reading = (cursor => '"cursor_column": "updated_at"', log => '"mode": "log"');
my $spacing = $rows / 10;
my $bad_ids = join "\n", map { $_ * $spacing + 7 } 0 .. 9;
my %seconds;
local $| = 1;

sub fingerprint
{
	my ($port, $table) = @_;
	return sql($port, "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM $table t");
}

sub time_run
{
	my ($stream) = @_;
	sql($destination, "VACUUM ANALYZE $stream", 'CHECKPOINT');
	my $start = time;
	sql($destination, "SELECT incsync_run('$stream')");
	push @{ $seconds{$stream} }, time - $start;
}

Bench::use_servers($socket_directory, $source, $password);
sql($destination, 'CREATE EXTENSION incsync', "SELECT incsync_create_source('shop', '@{[ Bench::conninfo() ]}')");
create_orders($source, $rows);
my @streams = map { ("${_}_clean", "${_}_bad") } sort keys %reading;
for my $stream (@streams)
{
	my ($mode, $kind) = split /_/, $stream;
	sql($destination, "SELECT incsync_create_stream('$stream', 'shop', 'orders', options => '{$reading{$mode}, \"on_error\": \"@{[ $kind eq 'bad' ? 'quarantine' : 'fail' ]}\"}')",
		"SELECT incsync_run('$stream')");
}

for my $round (1 .. $rounds)
{
	print "Round $round of $rounds\n";

	# Both have a constraint to check.
	sql($destination, "ALTER TABLE $_ ADD CONSTRAINT picky CHECK (id % $spacing <> @{[ /bad/ ? 7 : -1 ]}) NOT VALID") for @streams;
	sql($source, 'UPDATE orders SET amount = amount + 1, updated_at = clock_timestamp()', 'VACUUM ANALYZE orders', 'CHECKPOINT');
	time_run($_) for $round % 2 ? @streams : reverse @streams;

	my $expected = fingerprint($source, 'orders');
	for my $stream (@streams)
	{
		sql($destination, "ALTER TABLE $stream DROP CONSTRAINT picky");
		next unless $stream =~ /bad/;
		die "$stream has not rejected just the ten\n" if sql($destination, "SELECT key->'id' FROM incsync.rejected WHERE stream = '$stream' ORDER BY 1") ne $bad_ids;
		sql($destination, "SELECT incsync_retry('$stream')");
		die "$stream is wrong after a retry\n" if fingerprint($destination, $stream) ne $expected;
	}
}
print "\n| $rows changes | Clean | With 10 bad rows |\n|---|---|---|\n";
for my $mode (sort keys %reading)
{
	my ($clean, $bad) = map { median(@{ $seconds{"${mode}_$_"} }) } qw(clean bad);
	printf "| By %s | %.2f s | %.2f s (%.2fx) |\n", $mode, $clean, $bad, $bad / $clean;
}
