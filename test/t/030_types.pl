# Values arrive exactly, whatever the types, encodings and settings on either side.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($source, $dst) = start_pair();

my @samples = (
	[ numeric => '7e-17', '1' x 25 . '.' . '9' x 25, 'NaN' ],
	[ float8 => '0.30000000000000004', '-0', '5e-324' ],
	[ float4 => '16777217', 'NaN', '-Infinity' ],
	[ date => '20000-01-02', '0044-03-15 BC', 'infinity' ],
	[ timestamptz => '20000-01-02 03:04:05.678901+05', '0044-03-15 12:00 BC', '-infinity' ],
	[ timestamp => '2024-03-04 05:06', 'epoch', '4714-11-24 00:00 BC', '294276-12-31 23:59:59.999999' ],
	[ int => '-2147483648', '2147483647' ],
	[ bigint => '-9223372036854775808', '9223372036854775807' ],
	[ timetz => '24:00-11:30' ],
	[ interval => '-1 year +2 days -00:00:00.000001', '-1 day -02:00' ],
	[ money => '-1234.56' ],
	[ bytea => '\x00ff5c' ],
	[ text => '', 'NULL', "tab\t é \\N" ],
	[ 'char(5)' => 'a' ],
	[ '"char"' => 'x' ],
	[ 'bit varying(9)' => '101' ],
	[ json => '{"a":  1.00, "a": 2}' ],
	[ jsonb => '{"a": [1.00, null]}' ],
	[ jsonpath => '$.a[*] ? (@ > 1)' ],
	[ xml => '<a>é</a>text' ],
	[ inet => '10.0.0.1', '::1/64' ],
	[ tsvector => 'a:1A b:2' ],
	[ point => '(0.1,0.30000000000000004)' ],
	[ tstzmultirange => '{[2024-01-01,2024-02-01)}' ],
	[ 'int[]' => '[0:1][2:2]={{1},{NULL}}', '{}' ],
	[ 'text[]' => '{NULL,"NULL",""}' ],
	[ int2vector => '1 2', '' ],
	[ regclass => 'pg_class' ],
	[ 'src.pair' => '(,)', '(0.30000000000000004,"2024-03-04 05:06+00")' ],
	[ 'src.mood' => 'so so' ],
	[ 'src.mood[]' => '{"so so",NULL}' ],
	[ 'src.price' => '1.50' ],
	[ 'src.price[]' => '{1.50}' ]);

with_sources 'every kind of type' => sub {
	my ($src, $from) = @_;
	my $columns = join ', ', map { "v$_ $samples[$_][0]" } 0 .. $#samples;
	sql($src, "CREATE TYPE src.pair AS (a float8, b timestamptz); CREATE TYPE src.mood AS ENUM ('so so');
		CREATE DOMAIN src.amount AS numeric(5,2); CREATE DOMAIN src.price AS src.amount CHECK (VALUE > 0);
		CREATE TABLE src.t (id int PRIMARY KEY, c int, $columns)");
	for my $row (1 .. 4)
	{
		my $values = join ', ', map { defined $_->[$row] ? "\$v\$$_->[$row]\$v\$" : 'NULL' } @samples;
		sql($src, "INSERT INTO src.t VALUES ($row, 1, $values)");
	}

	my $notices = create_stream($dst, $from, 't');
	if ($src != $dst)
	{
		like($notices, qr/of type src.price becomes numeric\(5,2\)$/m, 'an absent domain becomes its base type');
		like($notices, qr/of type src.mood becomes text$/m,            'an absent enum becomes text');
		like($notices, qr/of type src.mood\[\] becomes text\[\]$/m,    'and an array of it an array');
	}

	my $hostile = "DateStyle = 'SQL, DMY'; IntervalStyle = sql_standard; extra_float_digits = -5;
		TimeZone = 'Asia/Kolkata'; bytea_output = escape; array_nulls = off; xmloption = document";
	sql($_, $hostile =~ s/(^|; *\s*)/$1ALTER DATABASE postgres SET /gr) for $source, $dst;
	is(run_counts($dst, 't'), '4|4|0|0', 'the first copy');
	is(run_counts($dst, 't'), '4|0|0|4', 'a re-read finds no difference');
	sql($src, 'ALTER TABLE src.t DROP CONSTRAINT t_pkey');
	is(sql($dst, "BEGIN; SELECT rows_unchanged FROM incsync_run('t')"), 4, 'nor does one in SQL, in the session');
	sql($_, 'ALTER DATABASE postgres RESET ALL') for $source, $dst;
	same_rows($src, 'src.t', $dst, 'dst.t', 'the values are identical');
};

with_sources 'types that differ' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, a int8, b numeric(4,2), d bool, e timestamptz, f json, g text);
		INSERT INTO src.t VALUES (1, 1, 42, 5, true, '2024-01-01 12:00+02', '{\"k\":1}', 'abc')");
	sql($dst, 'CREATE TABLE dst.t (g varchar(3), f jsonb, e timestamp, d text, b int, a float8, id int8 PRIMARY KEY)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	is(sql($dst, 'TABLE dst.t'), 'abc|{"k": 1}|2024-01-01 10:00:00|true|5|42|1', 'are converted, and matched by name');

	sql($src, "UPDATE src.t SET g = 'abcd', c = 2");
	run_fails($dst, 't', qr/too long.*column "g" of the row with key \(id\)=\(1\)/s, 'a value is never cut to fit');
	sql($src, "UPDATE src.t SET g = 'abc', b = 5.5");
	run_fails($dst, 't', qr/"5.5".*column "b"/s, 'nor rounded to an integer');
};

with_sources 'a source in another time zone' => sub {
	my ($src, $from) = @_;
	sql($src, "ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'");
	sql($src, "CREATE VIEW src.t AS SELECT 1 AS id, c, c::date AS day, c AS as_date, c::timestamp AS as_instant,
		12.5::money AS price, 1e15::float8 AS large FROM (VALUES (timestamptz '2024-01-02 03:00+09')) v(c)");
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, day date, as_date date, as_instant timestamptz, price numeric, large int8)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'ALTER DATABASE postgres RESET ALL');
	is(sql($dst, 'TABLE dst.t'), '1|2024-01-02|2024-01-02|2024-01-01 18:00:00+00|12.50|1000000000000000', 'views and conversions go by its zone');
};

with_sources 'a type that changes at the source' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int, v float8); INSERT INTO src.t SELECT n, n, n FROM generate_series(1, 4) n');
	create_stream($dst, $from, 't', q{options => '{"chunk_rows": 2}'});
	sql($dst, 'INSERT INTO dst.t VALUES (1, 0, 0)');
	my ($reached, $open) = gate_on_table($dst, 'dst.t', 'NEW.id = 2');
	my $run = start_in_background($dst, "SELECT incsync_run('t')");
	$reached->();
	my $alter = start_in_background($src, 'ALTER TABLE src.t ALTER v TYPE int8', 'alter');

	# A local run holds its lock on the source until the chunk commits.
	wait_for($src, "EXISTS (SELECT FROM pg_locks WHERE relation = 'src.t'::regclass AND NOT granted)
		OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'src.t'::regclass AND atttypid = 'int8'::regtype)");
	$open->();
	$alter->();
	like(($run->())[1], qr/ERROR: .*"v" changed its type during the run/, 'between chunks is an error');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'between runs, int8 is not read as float8');
};

subtest 'a label that only the source has' => sub {
	sql($_, "CREATE TYPE mood AS ENUM ('sad')") for $source, $dst;
	sql($source, "ALTER TYPE mood ADD VALUE 'glad'; CREATE TABLE moods (c mood, id int PRIMARY KEY); INSERT INTO moods VALUES ('glad', 1)");
	sql($dst, "SELECT incsync_create_stream('moods', 'remote', 'moods', cursor_column => 'id')");
	run_fails($dst, 'moods', qr/enum mood: "glad".*\(id\)=\(1\).*ADD VALUE/s, 'the error names type, label and row');
	sql($dst, "ALTER TYPE mood ADD VALUE 'glad'");
	run_stream($dst, 'moods');
	same_rows($source, 'moods', $dst, 'moods', 'the retry works');
};

subtest 'encodings' => sub {
	for my $encoding (qw(latin1 sql_ascii))
	{
		sql($source, "CREATE DATABASE $encoding ENCODING '$encoding' TEMPLATE template0");
		sql($source, "CREATE TABLE words (word text PRIMARY KEY, c int, list text[]);
			INSERT INTO words SELECT w, 1, ARRAY[w] FROM unnest(ARRAY[E'caf\\xe9', E'\\xff']) w", database => $encoding);
		sql($dst, "SELECT incsync_create_source('$encoding', \$\$@{[ $source->connstr($encoding) ]}\$\$);
			SELECT incsync_create_stream('$encoding', '$encoding', 'words', cursor_column => 'c', options => '{\"chunk_rows\": 1}')");
	}
	my $words = "(café,1,{café})\n(ÿ,1,{ÿ})";
	run_stream($dst, 'latin1');
	is(rows_of($dst, 'latin1'), $words, 'LATIN1 is converted');
	is(sql($dst, "SET client_encoding = WIN1251; BEGIN; SELECT rows_read, rows_unchanged FROM incsync_run('latin1')"),
		'2|2', "the caller's client_encoding plays no part");
	run_fails($dst, 'sql_ascii', qr/invalid byte sequence for encoding "UTF8".*HINT:/s, 'a byte that is not UTF8 is a clear error');
};

with_sources 'documents that recur, or nearly' => sub {
	my ($node, $source) = @_;
	sql($node, "CREATE TABLE src.t AS SELECT n AS id, n AS c, CASE WHEN n % 9 > 0 THEN jsonb_build_object('k', n % 150) END AS short,
		to_jsonb(repeat('x', 250 + n % 8)) AS long FROM generate_series(1, 2000) n; ALTER TABLE src.t ADD PRIMARY KEY (id)");
	create_stream($dst, $source, 't');
	run_stream($dst, 't');
	same_rows($node, 'src.t', $dst, 'dst.t', 'each row has its own');
};

done_testing();
