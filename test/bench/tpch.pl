# Times the refresh of each TPC-H query beside REFRESH MATERIALIZED VIEW. COPIES=100 is scale factor 1.
use strict;
use warnings;

use Bench      qw(median psql_command sql);
use IPC::Run   qw(run);
use List::Util qw(min sum);
use Tpch       qw(load_script enlarging_statements tpch_queries order_changes other_changes);

my ($folder, $source, $port, $password) = @ARGV;
my @queries = tpch_queries();
my @numbers = 1 .. @queries;
my (%own, %peer, %kinds);
local $| = 1;

# Of the last statement, in a new session.
sub milliseconds
{
	my (@statements) = @_;
	return (sql($port, '\timing on', @statements) =~ /^Time: ([\d.]+) ms/mg)[-1];
}

sub create_tables
{
	run(psql_command($port), '<', \load_script()) or die "could not load $ENV{TPCH}\n";
	sql($port, 'CREATE EXTENSION incsync', enlarging_statements($ENV{COPIES} // 100));
	sql($port, "CREATE MATERIALIZED VIEW peer$_ AS $queries[$_ - 1] WITH NO DATA",
		"SELECT incsync_create_dynamic_table('q$_', \$\$$queries[$_ - 1]\$\$, refresh_mode => 'incremental')") for @numbers;
	sql($port, 'VACUUM ANALYZE', 'CHECKPOINT');
}

sub time_round
{
	my ($round) = @_;
	sql($port, order_changes(0.001, $round));
	push @{ $own{$_} },  milliseconds("SELECT incsync_run('q$_')")            for @numbers;
	push @{ $peer{$_} }, milliseconds("REFRESH MATERIALIZED VIEW peer$_") for @numbers;
	for my $number (@numbers)
	{
		$kinds{$number}{ sql($port, "SELECT refresh FROM incsync.runs WHERE stream = 'q$number' ORDER BY run_id DESC LIMIT 1") } = 1;
		die "incsync made a wrong table for query $number\n"
		  if sql($port, "SELECT t::text FROM q$number t ORDER BY 1") ne sql($port, "SELECT t::text FROM peer$number t ORDER BY 1");
	}
}

sub time_many_tables
{
	my (@refresh, @rebuild);
	for my $round (11 .. 13)
	{
		my %changes = other_changes($round);
		sql($port, @changes{qw(nation supplier part customer)}, order_changes(0.001, $round));
		push @refresh, milliseconds("SELECT incsync_run('q8')");
		push @rebuild, milliseconds("SELECT incsync_run('q8', overwrite => true)");
	}
	printf "With six of its tables changed, query 8 takes %.0f ms: %.2fx an overwrite.\n", median(@refresh), median(@refresh) / median(@rebuild);
}

Bench::use_servers($folder, $source, $password);
create_tables();
time_round($_) for 1 .. $ENV{ROUNDS} // 3;

my %ratios = map { $_ => median(@{ $peer{$_} }) / median(@{ $own{$_} }) } @numbers;
print "\n| Query | Refresh | Its kind | REFRESH MATERIALIZED VIEW |\n|---|---|---|---|\n";
printf "| %d | %.0f ms | %s | %.0f ms (%.1fx) |\n", $_, median(@{ $own{$_} }), join(', ', sort keys %{ $kinds{$_} }), median(@{ $peer{$_} }), $ratios{$_} for @numbers;
printf "\nThe geometric mean is %.1fx, and the least %.1fx.\n", exp(sum(map { log } values %ratios) / @numbers), min(values %ratios);
time_many_tables();
