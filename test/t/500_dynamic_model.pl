# Seeded random queries of every incremental shape, under random changes, some of them concurrent.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $seed      = $ENV{SEED}      // 1;
my $refreshes = $ENV{REFRESHES} // 600;
my ($queries_at_once, $rounds) = (10, 10);
srand $seed;
note "seed $seed";
my $node   = start_node('model', 'fsync = off', 'max_locks_per_transaction = 512');
my @tables = qw(plain keyed split);

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }

# Every query has the columns a int, b int, n numeric and s text, so any can be another's input.
sub input
{
	my ($depth) = @_;
	return $depth > 0 && rand() < 0.6 ? '(' . query($depth - 1) . ')' : pick(@tables, @tables, 'through_view');
}

sub filter
{
	my ($alias) = @_;
	return pick(('true') x 5, "$alias.a > 1", "$alias.b IS NULL OR $alias.s <> 'y'", "$alias.n < 5 IS NOT FALSE", "$alias.a IS DISTINCT FROM $alias.b");
}

sub join_kind { return pick('JOIN', 'LEFT JOIN', 'RIGHT JOIN', 'FULL JOIN') }

sub join_query
{
	my ($depth) = @_;
	my $from = pick(
		sub { "%s x @{[ join_kind() ]} %s y ON x.a = y.b AND (@{[ filter(pick(qw(x y))) ]})" },
		sub { "%s x @{[ join_kind() ]} %s y USING (a)" },
		sub { '%s x LEFT JOIN %s y ON x.a > y.b + 2' },
		sub { "%s x @{[ join_kind() ]} (%s y @{[ join_kind() ]} keyed z ON y.b = z.id) ON x.a = y.a" },
		sub { "%s x JOIN plain z ON z.a = x.b AND z.s = x.s @{[ join_kind() ]} %s y ON y.b = z.b" })->();
	return "SELECT x.a, coalesce(y.b, x.b) AS b, @{[ pick('x.n', 'x.n + y.n') ]} AS n, y.s FROM @{[ sprintf $from, input($depth), input($depth) ]} WHERE @{[ filter('x') ]}";
}

sub group_query
{
	my ($depth) = @_;
	my ($key, $text, $keys) = @{ pick([ 'a', 's', 'GROUP BY a, s' ], [ 'a % 2', "'all'", 'GROUP BY 1' ], [ 'a', 'min(s)', 'GROUP BY a' ], [ 'count(a)::int', 'NULL::text', '' ]) };
	my $whole = pick('count(*)', 'count(b)', 'sum(b)', 'count(*) FILTER (WHERE b > 1)', 'max(b)', 'count(DISTINCT b)');
	my $exact = pick('sum(n)', 'avg(n)', 'avg(b)', 'sum(n * b) FILTER (WHERE a <> 1)', "length(string_agg(s, ',' ORDER BY s))::numeric");
	return "SELECT $key AS a, ($whole)::int % 7 AS b, $exact AS n, $text AS s FROM @{[ input($depth) ]} x WHERE @{[ filter('x') ]} $keys @{[ pick('', '', 'HAVING count(*) % 3 > 0') ]}";
}

# Of equal numbers, DISTINCT may keep any, so they get one scale first.
sub query
{
	my ($depth) = @_;
	my $select = sub { "SELECT a, b, @{[ $_[0] // 'n' ]} AS n, s FROM @{[ input($depth) ]} x WHERE @{[ filter('x') ]}" };
	return pick(
		$select, (sub { join_query($depth) }, sub { group_query($depth) }) x 2,
		sub { $select->('round(n)') =~ s/SELECT/SELECT DISTINCT/r },
		sub { $select->() . ' UNION ALL ' . $select->('b') },
		sub { $select->('round(n)') . " UNION SELECT 1, NULL, 2, 'x'" },
		sub { "WITH c AS (@{[ $select->() ]}) SELECT p.a, q.b, q.n, p.s FROM c p, c q WHERE p.a = q.b AND p.s = q.s" },
		sub { "SELECT k.a, count(x.a)::int AS b, sum(x.n) AS n, k.s FROM keyed k LEFT JOIN @{[ input($depth) ]} x ON x.b = k.id GROUP BY k.id" })->();
}

sub small_number { return pick('NULL', 0 .. 4) }

sub row
{
	return join ', ', small_number(), small_number(), pick('NULL', "'NaN'", "'Infinity'", (qw(1 2 1.0 0.25 -3.5 7.125)) x 6) . '::numeric', pick('NULL', "'x'", "'y'");
}

# Each of two concurrent writers keeps to its own rows.
sub change
{
	my ($side) = @_;
	my $table = pick(@tables, 'split_low');
	my $rows  = "id % 2 = $side AND " . pick('id % 7 = ' . int rand 7, 'a = ' . int rand 5, 'b IS NULL');
	my $row   = $table eq 'split_low' ? row() =~ s/^\w+/0/r : row();
	return pick(
		("INSERT INTO $table (a, b, n, s, id) SELECT $row, $side + 2 * (random() * 8)::int FROM generate_series(0, @{[ int rand 2 ]}) ON CONFLICT DO NOTHING;") x 3,
		"UPDATE $table SET (a, b, n, s) = ($row) WHERE $rows;", "UPDATE $table SET b = @{[ small_number() ]} WHERE $rows;",
		"DELETE FROM $table WHERE $rows;", "SAVEPOINT s; DELETE FROM $table WHERE id % 2 = $side; ROLLBACK TO s;");
}

sub changes
{
	my ($side) = @_;
	return join "\n", "SELECT setseed(@{[ rand ]});", map { change($side) } 0 .. rand 5;
}

# By text, so that the scale of a number counts.
sub differences
{
	my ($number, $query) = @_;
	my ($stored, $wanted) = ("SELECT t::text FROM d$number t", "SELECT t::text FROM ($query) t");
	return "SELECT $number, * FROM (($stored EXCEPT ALL $wanted) UNION ALL ($wanted EXCEPT ALL $stored)) d;";
}

sql($node, "CREATE EXTENSION incsync; CREATE TABLE plain (a int, b int, n numeric, s text, id int); CREATE TABLE keyed (LIKE plain, PRIMARY KEY (id));
	CREATE TABLE split (LIKE plain) PARTITION BY LIST (a); CREATE TABLE split_low PARTITION OF split FOR VALUES IN (0, 1);
	CREATE TABLE split_rest (gone int, s text, id int, n numeric, b int, a int); ALTER TABLE split_rest DROP gone; ALTER TABLE split ATTACH PARTITION split_rest DEFAULT;
	CREATE VIEW through_view AS SELECT b AS a, a AS b, n, s FROM plain WHERE id <> 3");

my %counts;
for my $batch (1 .. $refreshes / $queries_at_once / $rounds)
{
	my @queries = map { query($_ % 3) } 1 .. $queries_at_once;
	my @numbers = 0 .. $#queries;
	my $refresh = join '', map { "SELECT FROM incsync_run('d$_');" } @numbers;
	my $check   = join "\n", map { differences($_, $queries[$_]) } @numbers;
	my $found   = '';
	sql($node, join "\n", map { "SELECT incsync_create_dynamic_table('d$_', \$\$$queries[$_]\$\$, refresh_mode => 'incremental');" } @numbers);

	for my $round (1 .. $rounds)
	{
		# One writer commits at any moment of a refresh, and a later one must catch up.
		my $late = begin_session($node, changes(1));
		my $busy = $round % 4 ? sub { } : start_in_background($node, join "\n", map { 'BEGIN; ' . changes(0) . ' COMMIT; SELECT pg_sleep(0.02);' } 1 .. 8);
		sql($node, "BEGIN; $refresh COMMIT") unless $round % 4;
		$busy->();
		$found ||= sql($node, "SET jit = off; BEGIN; @{[ changes(0) ]} $refresh COMMIT; $check") =~ s/^\s+//r;
		$late->('SELECT');
	}
	is($found, '', "batch $batch equals its queries after each refresh") or diag $queries[ $found =~ s/\|.*//sr ];
	for (split /\n/, sql($node, "SELECT coalesce(warnings[1], refresh), count(*) FROM incsync.runs GROUP BY 1"))
	{
		my ($kind, $count) = split /\|/;
		$counts{$kind} += $count;
	}
	sql($node, join '', map { "SELECT incsync_drop_stream('d$_'); DROP TABLE d$_;" } @numbers);

	# Nested self joins of larger tables would take minutes.
	sql($node, join '', map { "DELETE FROM $_ WHERE id > 9 OR ctid IN (SELECT ctid FROM $_ OFFSET 20);" } @tables);
}

note explain \%counts;
is_deeply([ sort keys %counts ], [qw(incremental rebuild)], 'no refresh had to fall back');
is($counts{rebuild}, $refreshes / $rounds, 'and only the first fills computed all rows');

done_testing();
