# Random queries of every incremental shape, nested in each other.
#
# Every query has the columns a int, b int, n numeric and s text, so any can be another's input.
# Each has one right answer: where rows tie, the query shows nothing that tells them apart.
# "outer" lists the aliases of the queries around it, which it may read at any place.
package RandomQueries;

use strict;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(pick random_query);

my $aliases = 0;

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }
sub alias { return 't' . ++$aliases }

sub input
{
	my ($depth, @outer) = @_;
	return $depth > 0 && rand() < 0.55 ? '(' . random_query($depth - 1, @outer) . ')' : pick((qw(plain keyed split)) x 2, 'through_view');
}

# It takes another value in nearly every refresh.
sub clock { return pick('extract(microseconds FROM now())::int % 5', 'nullif(extract(microseconds FROM current_timestamp)::int % 4, 3)') }

sub correlation
{
	my ($x, @outer) = @_;
	my $o = pick(@outer);
	return pick(
		("$x.a = $o.b", "$o.a = $x.a") x 3, "$x.s = $o.s", "$x.a = $o.a AND $x.b <> $o.b", "$x.b + 1 = $o.a AND $o.s = $x.s", "$x.n = $o.n",
		"$x.a < $o.a", "$x.b IS NOT DISTINCT FROM $o.b", "($x.a = $o.a OR $x.n::text = $o.n::text)", "$o.a > 1");
}

sub plain_filter
{
	my ($x) = @_;
	return pick(
		('true') x 12, "$x.a > 1", ("$x.s = 'x'") x 2, "($x.b IS NULL OR $x.s <> 'y')", "$x.n < 5 IS NOT FALSE", "$x.a IS DISTINCT FROM $x.b",
		"$x.a >= " . clock(), "$x.b BETWEEN @{[ clock() ]} AND @{[ clock() ]} + 1", "($x.a = @{[ clock() ]} OR $x.b > 2)",
		"('2024-01-0' || $x.a + 1)::date < '2024-01-04'");
}

# FROM and WHERE of a subquery, and its alias.
sub inner_rows
{
	my ($depth, @outer) = @_;
	my $x = alias();
	my @seen = rand() < 0.75 ? @outer : ();
	return ("FROM @{[ input($depth - 1, rand() < 0.4 ? @seen : ()) ]} $x WHERE @{[ @seen ? correlation($x, @seen) : 'true' ]} AND @{[ filter($depth - 1, $x) ]}", $x, @seen);
}

# An integer.
sub scalar_subquery
{
	my ($depth, @outer) = @_;
	my ($rows, $x, @seen) = inner_rows($depth, @outer);
	my $o = pick(@outer);
	return pick(
		("(SELECT @{[ pick('count(*)', qq(max($x.b)), qq(min($x.a)), qq(sum($x.b)), qq(count(DISTINCT $x.a)), qq(coalesce(sum($x.a), 7)), qq(bool_or($x.a > 2))) ]}::int $rows)") x 4,
		"(SELECT count($x.b)::int + @{[ @seen ? qq($o.a) : 1 ]} $rows)", "(SELECT count(*)::int $rows HAVING count(*) <> 2)",
		"(SELECT $x.b $rows ORDER BY $x.b DESC NULLS LAST LIMIT 1 OFFSET @{[ int rand 2 ]})", "(SELECT max($x.b) $rows AND $x.a = 1 GROUP BY $x.a)",
		"(SELECT k.b FROM keyed k WHERE k.id = $o.a)", '(SELECT b FROM keyed WHERE id = 2)', "(SELECT max(e) FROM unnest(ARRAY[$o.a, $o.b]) e)");
}

# A boolean, which may be NULL.
sub test_subquery
{
	my ($depth, @outer) = @_;
	my ($rows, $x) = inner_rows($depth, @outer);
	my ($o, $not) = ($outer[0], pick('', 'NOT'));
	return pick(
		("$not EXISTS (SELECT * $rows)", "$o.a $not IN (SELECT $x.b $rows)") x 3,
		"($o.a, $o.s) $not IN (SELECT $x.a, $x.s $rows)", "$not ($o.b @{[ pick('> ALL', '<= ANY', '<> ANY', '= ALL') ]} (SELECT $x.a $rows))",
		"$not EXISTS (SELECT $x.a $rows GROUP BY $x.a HAVING count(*) > 1)", "$o.b $not IN (SELECT $x.a $rows ORDER BY 1 LIMIT 2)",
		"($o.a, $o.b) < (SELECT max($x.a), min($x.b) $rows)", (sub { "$o.a @{[ pick('=', '>', '<=') ]} " . scalar_subquery($depth, @outer) }) x 4);
}

sub made { my ($choice) = @_; return ref $choice ? $choice->() : $choice }

sub filter
{
	my ($depth, $x, @outer) = @_;
	my @conditions = plain_filter($x);
	push @conditions, correlation($x, @outer) if @outer && rand() < 0.7;
	push @conditions, sprintf pick(('%s') x 4, "(%s OR $x.b = 1)", '(%s) IS NULL'), made(test_subquery($depth, $x, @outer)) if $depth >= 0 && rand() < 0.22;
	return join ' AND ', @conditions;
}

sub rows
{
	my ($depth, @outer) = @_;
	my $x = alias();
	return ("FROM @{[ input($depth, @outer) ]} $x WHERE @{[ filter($depth, $x, @outer) ]}", $x);
}

sub select_query
{
	my ($depth, @outer) = @_;
	my ($rows, $x) = rows($depth, @outer);
	my ($second, $last) = map { made($_) } @{
		pick(
			[ "$x.b", "$x.s" ], [ "$x.b + @{[ pick($x, @outer) ]}.a", "$x.s" ], [ "($x.a > @{[ clock() ]})::int", "$x.s" ],
			([ sub { scalar_subquery($depth, $x, @outer) }, "$x.s" ]) x 2, [ sub { '(' . made(test_subquery($depth, $x, @outer)) . ')::int' }, "$x.s" ],
			[ "generate_series($x.b, 2)", "$x.s" ], [ "$x.b", "substr(md5($x\::text), 1, 1)" ], [ "(to_jsonb($x)->>'a')::int", "$x.s" ])
	};
	return "SELECT $x.a, $second AS b, $x.n, $last AS s $rows";
}

sub join_kind { return pick('JOIN', 'LEFT JOIN', 'RIGHT JOIN', 'FULL JOIN') }

sub join_query
{
	my ($depth, @outer) = @_;
	my ($x, $y, $z) = map { alias() } 1 .. 3;
	my ($left, $right) = map { input($depth, @outer) . " $_" } $x, $y;
	my $from = pick(
		(sub { "$left @{[ join_kind() ]} $right ON $x.a = $y.b AND @{[ filter($depth - 1, pick($x, $y), @outer) ]}" }) x 2,
		sub { "$left @{[ join_kind() ]} $right USING (a)" },
		sub { "$left LEFT JOIN $right ON $x.a > $y.b + @{[ pick(2, clock()) ]}" },
		sub { "$left @{[ join_kind() ]} ($right @{[ join_kind() ]} keyed $z ON $y.b = $z.id) ON $x.a = $y.a" },
		sub { "$left JOIN plain $z ON $z.a = $x.b AND $z.s = $x.s @{[ join_kind() ]} $right ON $y.b = $z.b" })->();
	return "SELECT $x.a, coalesce($y.b, $x.b) AS b, @{[ pick(qq($x.n), qq($x.n + $y.n)) ]} AS n, $y.s FROM $from WHERE @{[ filter($depth - 1, $x, @outer) ]}";
}

sub lateral_query
{
	my ($depth, @outer) = @_;
	my ($x, $y) = (alias(), alias());
	my $item = pick(
		(sub { '(' . random_query($depth - 1, $x, @outer) . ") $y" }) x 5,
		sub { my ($rows, $z) = inner_rows($depth, $x, @outer); "(SELECT count(*)::int AS b, max($z.s) $rows) $y" },
		sub { "unnest(ARRAY[$x.a, $x.b, 1]) WITH ORDINALITY $y (b, place)" },
		sub { "generate_series($x.a, @{[ pick(3, clock(), '(SELECT max(b) FROM keyed)') ]}) $y (b)" },
		sub { "(SELECT (e->>0)::int AS b FROM jsonb_array_elements(jsonb_build_array(ARRAY[$x.b], ARRAY[$x.a])) e) $y" },
		sub { "(SELECT $x.a + @{[ pick(1, clock()) ]} AS b WHERE $x.s = 'x') $y" },
		sub { "(VALUES ($x.a), (NULL), (2)) $y (b)" },
		sub { "(VALUES (1), (1), (@{[ pick(3, clock()) ]})) $y (b)" })->();
	my $join = pick(", LATERAL $item", "LEFT JOIN LATERAL $item ON true", "LEFT JOIN LATERAL $item ON $y.b > $x.b");
	return "SELECT $x.a, $y.b, $x.n, $x.s FROM @{[ input($depth, @outer) ]} $x $join WHERE @{[ plain_filter($x) ]}";
}

sub group_query
{
	my ($depth, @outer) = @_;
	my ($rows, $x) = rows($depth, @outer);
	my $sets = pick("ROLLUP ($x.a, $x.s)", "CUBE ($x.a, $x.s)", "GROUPING SETS (($x.a), ($x.s), ($x.a))", "$x.a, ROLLUP ($x.s)");
	my ($key, $text, $keys) = @{
		pick(
			[ "$x.a", "$x.s", "GROUP BY $x.a, $x.s" ], [ "$x.a % 2", "'all'", 'GROUP BY 1' ], [ "$x.a", "min($x.s)", "GROUP BY $x.a" ],
			[ "count($x.a)::int", 'NULL::text', '' ], [ "$x.a", "$x.s", "GROUP BY $sets" ], [ "grouping($x.a, $x.s)", "$x.s", "GROUP BY $sets" ])
	};
	my $whole = made(pick(
		'count(*)', "count($x.b)", "sum($x.b)", "count(*) FILTER (WHERE $x.b > 1)", "max($x.b)", "min($x.b) FILTER (WHERE $x.s = 'x')", "count(DISTINCT $x.b)",
		"bool_and($x.b > 0)", "bool_or($x.b > 3)", "sum(count(*)) OVER ()", sub { "max($x.b + @{[ scalar_subquery($depth - 1, $x) ]})" }));
	my $exact = pick("sum($x.n)", "sum(CASE WHEN $x.b > 1 THEN $x.n ELSE 0 END)", "avg($x.n)", "avg($x.b)", "sum($x.n * $x.b) FILTER (WHERE $x.a <> 1)", "length(string_agg($x.s, ',' ORDER BY $x.s))::numeric", "max(round($x.n, 1))");
	my $having = pick(('') x 4, 'HAVING count(*) % 3 > 0', 'HAVING count(*) >= (SELECT min(b) FROM keyed)', $keys =~ /$x\.a/ ? "HAVING $x.a NOT IN (SELECT id FROM keyed WHERE b = $x.a)" : ());
	return "SELECT $key AS a, ($whole)::int % 7 AS b, $exact AS n, $text AS s $rows $keys $having";
}

sub total_order { my ($x) = @_; return "$x.b @{[ pick('', 'DESC', 'NULLS FIRST') ]}, $x.a, $x.s, $x.n::text" }

sub window_query
{
	my ($depth, @outer) = @_;
	my ($rows, $x) = rows($depth, @outer);
	my $partition = sub { pick("PARTITION BY $x.a", "PARTITION BY $x.a % 2, $x.s", "PARTITION BY $x.n", '') };
	my $call      = sub {
		my $part = $partition->();
		pick(
			"row_number() OVER ($part ORDER BY @{[ total_order($x) ]})", "@{[ pick(qw(rank dense_rank)) ]}() OVER ($part ORDER BY $x.b DESC)",
			"lag($x.b, 1, 9) OVER ($part ORDER BY @{[ total_order($x) ]})", "sum($x.b) OVER ($part ORDER BY $x.s)",
			"count(*) FILTER (WHERE $x.b > 0) OVER ($part ORDER BY $x.b RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP)",
			"max($x.b) OVER ($part ORDER BY $x.b GROUPS 1 PRECEDING)");
	};
	return pick(
		"SELECT $x.a, (@{[ $call->() ]})::int AS b, $x.n, $x.s $rows", "SELECT $x.a, (@{[ $call->() ]})::int AS b, sum($x.n) OVER (@{[ $partition->() ]}) AS n, $x.s $rows",
		"SELECT a, b, n, s FROM (SELECT $x.a, $x.b, $x.n, $x.s, row_number() OVER (PARTITION BY $x.a ORDER BY @{[ total_order($x) ]}) AS place $rows) numbered WHERE place = 1",
		"SELECT $x.a, row_number() OVER (PARTITION BY $x.a ORDER BY $x.s)::int AS b, 1.0 AS n, $x.s $rows",
		"SELECT DISTINCT ON ($x.a) $x.a, $x.b, $x.n, $x.s $rows ORDER BY $x.a, @{[ total_order($x) ]}");
}

sub limit_query
{
	my ($depth, @outer) = @_;
	my ($rows, $x) = rows($depth, @outer);
	my ($count, $offset) = (int rand 5, pick('', '', 'OFFSET 1', 'OFFSET 3'));
	return pick(
		"SELECT $x.a, $x.b, $x.n, $x.s $rows ORDER BY @{[ total_order($x) ]} @{[ pick((qq(LIMIT $count)) x 4, '') ]} $offset",
		"SELECT $x.a, 1 AS b, 2.0 AS n, 'x' AS s $rows ORDER BY $x.a DESC LIMIT $count $offset",
		"SELECT $x.a, $x.b, $x.n, $x.s $rows ORDER BY $x.b + 1 FETCH FIRST $count ROWS WITH TIES");
}

# Of equal numbers, a set operation may keep any, so they get one scale first.
sub set_query
{
	my ($depth, @outer) = @_;
	my $side = sub { my ($rows, $x) = rows($depth, @outer); "SELECT $x.a, $x.b % 2 AS b, round(@{[ pick(qq($x.n), qq($x.b::numeric), '1.0') ]}) AS n, $x.s $rows" };
	return pick(
		sub { $side->() =~ s/SELECT/SELECT DISTINCT/r },
		(sub { join ' ', $side->(), pick(map { ($_, "$_ ALL") } qw(UNION EXCEPT INTERSECT)), $side->() }) x 4,
		sub { $side->() . " UNION SELECT 1, NULL, 2, 'x' ORDER BY 1, 2, 3, 4 LIMIT 4" })->();
}

sub other_query
{
	my ($depth, @outer) = @_;
	return pick(
		sub { "WITH c AS (@{[ random_query($depth - 1, @outer) ]}) SELECT p.a, q.b, q.n, p.s FROM c p, c q WHERE p.a = q.b AND p.s = q.s" },
		sub { "WITH c AS (@{[ random_query($depth - 1, @outer) ]}) SELECT * FROM c p WHERE a >= (SELECT max(a) FROM c WHERE s = p.s)" },
		sub { "SELECT k.a, count(x.a)::int AS b, sum(x.n) AS n, k.s FROM keyed k LEFT JOIN @{[ input($depth, @outer) ]} x ON x.b = k.id GROUP BY k.id" })->();
}

sub random_query
{
	my ($depth, @outer) = @_;
	my @simple = (\&select_query, \&group_query, \&window_query, \&limit_query, \&set_query);
	return pick(@simple, $depth < 0 ? () : (\&select_query, \&group_query, (\&join_query, \&lateral_query) x 2, \&other_query))->($depth, @outer);
}

1;
