# Seeded random queries of every incremental shape, under random changes, some of them concurrent.
use strict;
use warnings;

use IncsyncTest ':all';
use RandomQueries qw(pick random_query);
use Test::More;

my $seed    = $ENV{SEED}    // 1;
my $wanted  = $ENV{QUERIES} // 100;
my $rounds  = $ENV{ROUNDS}  // 5;
my $at_once = 10;
srand $seed;
note "seed $seed";
my $node   = start_node('model', 'fsync = off', 'jit = off', 'max_locks_per_transaction = 512');
my @tables = qw(plain keyed split);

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
	return join "\n", "SELECT FROM setseed(@{[ rand ]});", map { change($side) } 0 .. rand 5;
}

# By text, so that the scale of a number counts.
sub differences
{
	my ($number, $query) = @_;
	my ($stored, $computed) = ("SELECT t::text FROM d$number t", "SELECT t::text FROM ($query) t");
	return "SELECT $number, * FROM (($stored EXCEPT ALL $computed) UNION ALL ($computed EXCEPT ALL $stored)) d;";
}

sql($node, "CREATE EXTENSION incsync; CREATE TABLE plain (a int, b int, n numeric, s text, id int); CREATE TABLE keyed (LIKE plain, PRIMARY KEY (id));
	CREATE TABLE split (LIKE plain) PARTITION BY LIST (a); CREATE TABLE split_low PARTITION OF split FOR VALUES IN (0, 1);
	CREATE TABLE split_rest (gone int, s text, id int, n numeric, b int, a int); ALTER TABLE split_rest DROP gone; ALTER TABLE split ATTACH PARTITION split_rest DEFAULT;
	CREATE VIEW through_view AS SELECT b AS a, a AS b, n, s FROM plain WHERE id <> 3; BEGIN; @{[ map { changes($_ % 2) } 1 .. 8 ]} COMMIT");

# The time is that of the transaction, so the refresh and the query have the same.
sub first_difference
{
	my (@queries) = @_;
	my $refresh = join '', map { "SELECT FROM incsync_run('d$_');" } 0 .. $#queries;
	my $check   = join "\n", map { differences($_, $queries[$_]) } 0 .. $#queries;
	my $found   = '';

	for my $round (1 .. $rounds)
	{
		# One writer commits at any moment of a refresh, and a later one must catch up.
		my $late = begin_session($node, changes(1));
		if ($round % 4 == 2)
		{
			my $busy = start_in_background($node, join "\n", map { 'BEGIN; ' . changes(0) . ' COMMIT; SELECT pg_sleep(0.02);' } 1 .. 8);
			sql($node, "BEGIN; @{[ join '', grep { rand() < 0.5 } $refresh =~ /.*?;/g ]} COMMIT");
			$busy->();
		}
		$found ||= sql($node, "BEGIN; @{[ changes(0) ]} $refresh $check @{[ $round % 2 ? '' : changes(0) ]} COMMIT") =~ s/^\s+|\s+$//gr;
		$late->('SELECT');
	}
	return $found;
}

my (%refusals, @fallbacks);
for my $batch (1 .. $wanted / $at_once)
{
	my @queries;
	while (@queries < $at_once)
	{
		my $query = random_query(@queries % 3);
		my (undef, $err) = try_sql($node, "BEGIN; SELECT incsync_create_dynamic_table('d@{[ 0 + @queries ]}', \$\$$query\$\$, refresh_mode => 'incremental'); COMMIT");
		die "$query\n$err" if $err =~ /ERROR|connection/ && $err !~ /because it has (.*)/;
		$err =~ /because it has (.*)/ ? $refusals{$1}++ : push @queries, $query;
	}
	my $found = eval { first_difference(@queries) } // die $@ =~ s/.*?(psql:[^\n]*ERROR)/$1/sr, map { "d$_: $queries[$_]\n" } $@ =~ /stream "d(\d)"/;
	is($found, '', "batch $batch equals its queries after each refresh") or diag $queries[ $found =~ s/\|.*//sr ];
	push @fallbacks, map { s/^d(\d)\|(.*)/$2: $queries[$1]/r } split /\n/,
	  sql($node, "SELECT DISTINCT stream, warnings FROM incsync.runs r WHERE refresh <> 'incremental' AND run_id > (SELECT min(run_id) FROM incsync.runs WHERE stream = r.stream)");

	# Nested self joins of larger tables would take minutes.
	sql($node, join '', (map { "SELECT incsync_drop_stream('d$_'); DROP TABLE d$_;" } 0 .. $#queries),
		(map { "DELETE FROM $_ WHERE id > 9 OR ctid IN (SELECT ctid FROM $_ OFFSET 8);" } @tables), $batch % 20 ? '' : 'VACUUM');
}

note explain \%refusals;
is_deeply([ grep { !/more than 100 SELECTs|both sides of an outer join/ } keys %refusals ], [], 'only the stated limits refused a query');
is_deeply([ grep { !/more than 6 tables of one join/ } @fallbacks ], [], 'and only the first fills computed all rows');

done_testing();
