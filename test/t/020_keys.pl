# Keys of every kind, and rows that share one.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($source, $dst) = start_pair();
my $natural = natural_collation($source);
sql($_, 'CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION hstore SCHEMA ext; CREATE EXTENSION postgres_fdw') for $source, $dst;

sub chunks_of
{
	my ($rows) = @_;
	return qq{options => '{"chunk_rows": $rows}'};
}

for my $type ("text COLLATE $natural", "name COLLATE $natural", 'ext.citext')
{
	with_sources "keys of $type at the source, C at the destination" => sub {
		my ($src, $from) = @_;
		sql($src, "CREATE TABLE src.t (k $type PRIMARY KEY, c int);
			INSERT INTO src.t SELECT unnest('{a,B,é,_x,Z}'::text[]), 1");
		sql($dst, 'CREATE TABLE dst.t (k text COLLATE "C" PRIMARY KEY, c int)');
		create_stream($dst, $from, 't', chunks_of(2));
		is(run_counts($dst, 't'), '5|5|0|0', 'every row is read once');
		is(run_counts($dst, 't'), '5|0|0|5', 'and once more by a re-read');
		same_rows($src, 'src.t', $dst, 'dst.t', 'all arrive');
	};
}

with_sources 'a composite key of odd types' => sub {
	my ($src, $from) = @_;
	sql($_, "DROP TYPE IF EXISTS ext.pair CASCADE; CREATE TYPE ext.pair AS (a int, b text)") for $source, $dst;
	sql($src, "CREATE TABLE src.t (a ext.pair, b char(3), d int[], e float8, f inet, c int, PRIMARY KEY (a, b, d, e, f));
		INSERT INTO src.t SELECT (NULLIF(n % 2, 0), NULL)::ext.pair, n % 3, ARRAY[n % 2], 1 / (n % 5 + 3.0)::float8, '10.0.0.0'::inet + n, 1
		FROM generate_series(1, 30) n");
	create_stream($dst, $from, 't', chunks_of(1));
	is(run_counts($dst, 't'), '30|30|0|0', 'every row is read once');
	is(run_counts($dst, 't'), '30|0|0|30', 'and found again');
	same_rows($src, 'src.t', $dst, 'dst.t', 'all arrive');
};

with_sources 'a key whose operators have other names' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (k ext.hstore PRIMARY KEY, c int); INSERT INTO src.t SELECT ext.hstore('n', n::text), 1 FROM generate_series(1, 5) n");
	create_stream($dst, $from, 't', chunks_of(2));
	is(run_counts($dst, 't'), '5|5|0|0', 'every row is read once');
};

with_sources 'keys that a shorter varchar makes equal' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (k text PRIMARY KEY, c int); INSERT INTO src.t VALUES ('ab', 2), ('ab ', 1)");
	sql($dst, 'CREATE TABLE dst.t (k varchar(2) PRIMARY KEY, c int)');
	create_stream($dst, $from, 't', chunks_of(1));
	run_stream($dst, 't');
	is(rows_of($dst, 'dst.t'), '(ab,2)', 'the highest cursor wins');
};

for my $order ('(7, 1), (7, 3)', '(7, 3), (7, 1)')
{
	for my $chunk_rows (1, 10)
	{
		with_sources "a view returns $order in chunks of $chunk_rows" => sub {
			my ($src, $from) = @_;
			sql($src, "CREATE TABLE src.log (k int, c int); CREATE VIEW src.t AS TABLE src.log; INSERT INTO src.log VALUES $order");
			create_stream($dst, $from, 't', "upsert_key => 'k', " . chunks_of($chunk_rows));
			run_stream($dst, 't');
			is(rows_of($dst, 'dst.t'), '(7,3)', 'the highest cursor wins in a first copy');
			sql($src, "INSERT INTO src.log SELECT k, c + 10 FROM (VALUES $order) v(k, c)");
			run_stream($dst, 't');
			is(rows_of($dst, 'dst.t'), '(7,13)', 'and in a later run');
		};
	}
}

with_sources 'an upsert key that repeats in a table' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, k text, c int); INSERT INTO src.t VALUES (1, 'a', 3), (2, 'b', 2), (3, 'a', 1)");
	create_stream($dst, $from, 't', "upsert_key => 'k', " . chunks_of(1));
	run_stream($dst, 't');
	is(rows_of($dst, 'dst.t'), "(1,a,3)\n(2,b,2)", 'the highest cursor wins, though its id is lowest');
};

with_sources 'keys that only the destination finds equal' => sub {
	my ($src, $from) = @_;
	sql($src, qq{CREATE TABLE src.t (k text COLLATE "C" PRIMARY KEY, c int); INSERT INTO src.t VALUES ('A', 3), ('B', 2), ('a', 1)});
	sql($dst, 'CREATE TABLE dst.t (k ext.citext PRIMARY KEY, c int)');
	create_stream($dst, $from, 't', chunks_of(1));
	run_stream($dst, 't');
	is(rows_of($dst, 'dst.t'), "(A,3)\n(B,2)", 'the highest cursor wins, with its spelling');
};

with_sources 'a later run' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (k numeric PRIMARY KEY, c int); INSERT INTO src.t VALUES (1.0, 1)");
	sql($dst, 'CREATE TABLE dst.t (k numeric PRIMARY KEY, c int); INSERT INTO dst.t VALUES (1.00, 99)');
	create_stream($dst, $from, 't');
	is(run_counts($dst, 't'), '1|0|1|0', 'updates a stored row with a higher cursor');
	same_rows($src, 'src.t', $dst, 'dst.t', 'down to the scale of its key');
};

with_sources 'NULL in a key' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (a int, b int, c int);
		INSERT INTO src.t SELECT NULLIF(a, 0), NULLIF(b, 0), 1 FROM generate_series(0, 2) a, generate_series(0, 2) b');
	sql($dst, 'CREATE TABLE dst.t (a int, b int, c int, CONSTRAINT k UNIQUE (a, b))');
	create_stream($dst, $from, 't', "upsert_key => 'a, b', " . chunks_of(2));
	run_fails($dst, 't', qr/NULL in upsert key column "b".*\(a, b\)=\(1, null\).*NULLS NOT DISTINCT/s, 'is an error, since a re-read would add it again');
	sql($dst, 'ALTER TABLE dst.t DROP CONSTRAINT k, ADD UNIQUE NULLS NOT DISTINCT (a, b)');
	run_stream($dst, 't');
	is(run_counts($dst, 't'), '9|0|0|9', 'unless the index finds it');
	same_rows($src, 'src.t', $dst, 'dst.t', 'no chunk boundary loses one');
};

with_sources 'inheritance children that repeat a key' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int); CREATE TABLE src.child () INHERITS (src.t);
		INSERT INTO src.t VALUES (1, 5), (2, 1); INSERT INTO src.child VALUES (1, 1), (2, 5)');
	create_stream($dst, $from, 't');
	like(run_stream($dst, 't'), qr/WARNING: .*not kept unique/, 'are reported');
	is(rows_of($dst, 'dst.t'), "(1,5)\n(2,5)", 'the highest cursor wins');
};

with_sources 'a new primary key in mid-copy' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int CONSTRAINT k PRIMARY KEY, other int NOT NULL, c int, UNIQUE (id));
		CREATE UNIQUE INDEX ON src.t (id); INSERT INTO src.t SELECT n, -n, 1 FROM generate_series(1, 6) n');
	create_stream($dst, $from, 't');
	run_stream($dst, 't', '"max_run_rows": 2');
	sql($src, 'ALTER TABLE src.t DROP CONSTRAINT k, ADD PRIMARY KEY (other)');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'the old position is not applied to it');
};

with_sources 'a row written by someone else in mid-copy' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t SELECT n, n FROM generate_series(1, 3000) n');
	create_stream($dst, $from, 't');
	run_stream($dst, 't', '"max_run_rows": 2');
	sql($dst, 'INSERT INTO dst.t VALUES (700, 0)');
	is(run_counts($dst, 't'), '2998|2997|1|0', 'turns the load into a merge');
	same_rows($src, 'src.t', $dst, 'dst.t', 'all arrive');
};

with_sources 'names that need quotes' => sub {
	my ($src, $from) = @_;
	sql($_, 'DROP SCHEMA IF EXISTS "Sales.EU", "it\'s ""x""" CASCADE') for $source, $dst;
	sql($src, q{CREATE SCHEMA "Sales.EU";
		CREATE TABLE "Sales.EU"."order" ("Line No" int PRIMARY KEY, "changedAt" int, "end" text, "a'; --\ %s" text, s int, tag int, c1 int);
		INSERT INTO "Sales.EU"."order" SELECT n, n, 'x', 'y' FROM generate_series(1, 5) n});
	sql($dst, qq{SELECT incsync_create_stream('it''s', $from, '"Sales.EU"."order"', '"it''s ""x""".excluded', 'changedAt', '"Line No"', } . chunks_of(2) . ')');
	my $copy = q{"it's ""x""".excluded};
	run_stream($dst, "it''s");
	sql($src, q{UPDATE "Sales.EU"."order" SET "changedAt" = 9, "end" = 'z' WHERE "Line No" < 4});
	is(run_counts($dst, "it''s"), '4|0|3|1', 'the second run works');
	sql($src, 'ALTER TABLE "Sales.EU"."order" DROP CONSTRAINT order_pkey; UPDATE "Sales.EU"."order" SET "changedAt" = 10');
	is(run_counts($dst, "it''s"), '5|0|5|0', 'so does a merge in SQL');
	same_rows($src, '"Sales.EU"."order"', $dst, $copy, 'the copy is right');
	is(sql($dst, "SELECT bool_and(ok) FROM incsync_validate('it''s')"), 't', 'validate');
	like(sql($dst, "SELECT detail FROM incsync_check_cursor('it''s')"), qr/ON "Sales.EU"."order" \("changedAt"\)/, 'check_cursor');
	is(sql($dst, "SELECT p ->> 'Line No' FROM incsync_preview('it''s', 1) p"), 1, 'preview');
	like(sql($dst, "SELECT incsync_explain('it''s')"), qr/Order: "changedAt", "Line No"/, 'explain');
	is(sql($dst, "SELECT table_name, suggested_cursor FROM incsync_discover($from, 'Sales.EU.*')"), '"Sales.EU"."order"|', 'discover');
};

subtest 'postgres_fdw' => sub {
	sql($source, qq{CREATE TABLE far (k text COLLATE $natural PRIMARY KEY, c int);
		INSERT INTO far SELECT unnest('{a,B,é,_x,Z}'::text[]), 1});
	sql($dst, "CREATE SERVER fdw FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '@{[ $source->host ]}', port '@{[ $source->port ]}', dbname 'postgres', fetch_size '7');
		CREATE USER MAPPING FOR PUBLIC SERVER fdw;
		CREATE FOREIGN TABLE far (k text, c int) SERVER fdw; CREATE VIEW far_view AS TABLE far");
	for my $case ([ 'server', "'fdw'", 'far' ], [ 'foreign_table', 'NULL', 'far' ], [ 'view_of_one', 'NULL', 'far_view' ])
	{
		my ($name, $from, $table) = @$case;
		sql($dst, "SELECT incsync_create_stream('$name', $from, '$table', 'dst.$name', 'c', 'k', " . chunks_of(2) . ')');
		is(run_counts($dst, $name), '5|5|0|0', "$name: every row once, though the collations differ");
		same_rows($source, 'far', $dst, "dst.$name", 'all arrive');
	}
	like((try_sql($dst, "SELECT incsync_drop_source('fdw', cascade => true)"))[1], qr/was not made by incsync/, 'its server is not ours to drop');
};

subtest 'a loopback source' => sub {
	sql($dst, "SELECT incsync_create_source('self', \$\$@{[ $dst->connstr('postgres') ]}\$\$);
		CREATE TABLE near (id int PRIMARY KEY, c int); INSERT INTO near VALUES (1, 1), (2, 2);
		SELECT incsync_create_stream('near', 'self', 'near', 'dst.near', 'c')");
	run_stream($dst, 'near');
	same_rows($dst, 'near', $dst, 'dst.near', 'reads this database');
};

done_testing();
