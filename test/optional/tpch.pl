# The 22 queries of TPC-H as dynamic tables, under seeded changes to every table. See Tpch.pm.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;
use Tpch qw(load_script tpch_queries order_changes other_changes);

my $seed    = $ENV{SEED} // 1;
my $node    = start_node('tpch', 'fsync = off', 'jit = off');
my @queries = tpch_queries();
is(scalar @queries, 22, 'there are 22');
sql($node, 'CREATE EXTENSION incsync; ' . "\n" . load_script());
sql($node, "SELECT incsync_create_dynamic_table('q$_', \$\$$queries[$_ - 1]\$\$, refresh_mode => 'incremental')") for 1 .. 22;

sub differing_after
{
	my (@changes) = @_;
	sql($node, join(";\n", @changes) . '; SELECT incsync_run_all(raise_on_error => true)');
	return sql($node, 'SELECT name FROM incsync.streams, incsync_verify(name) WHERE missing + extra > 0');
}

for my $round (1 .. 2)
{
	my %changes = (other_changes($seed + $round), orders => join ";\n", order_changes(0.01, $seed + $round));
	is(differing_after($changes{$_}), '', "after changes to $_") for sort keys %changes;
}
is(sql($node, "SELECT stream, warnings FROM incsync.runs WHERE refresh <> 'incremental' AND run_id > 22"), '', 'all of that was incremental');
is(sql($node, 'SELECT stream FROM incsync.runs WHERE run_id > 22 GROUP BY 1 HAVING sum(rows_inserted + rows_deleted) = 0'), '', 'and has changed every result');
my %all = other_changes($seed);
is(differing_after(@all{ sort keys %all }, order_changes(0.01, $seed)), '', 'after changes to all at once');

done_testing();
