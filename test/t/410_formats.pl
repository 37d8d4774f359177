# What DuckDB, pyarrow and COPY read back from Parquet and CSV files.
use strict;
use warnings;

use FileTest ':all';
use IncsyncTest ':all';
use List::Util qw(max sum);
use PostgreSQL::Test::Utils;
use Test::More;

require_file_tools();
my $seed = $ENV{SEED} // 1;
my ($source, $dst) = start_pair();

# Returns the folder.
sub export
{
	my ($from, $table, $options, $path) = @_;
	my $folder = new_folder();
	sql($dst, "SELECT incsync_drop_stream('t', true);
		SELECT incsync_create_stream('t', $from, '$table', 'file://$folder/@{[ $path // '' ]}', mode => 'full', options => '{$options}'); SELECT incsync_run('t')");
	return $folder;
}

my $whole = '(random() * 2 - 1)';
my $text  = q<substr('é"' || chr(10) || ',\{}🙂 ' || repeat(md5(random()::text), 6), (random() * 12)::int, (random() ^ 4 * 200)::int)>;
my $time  = "timestamp '1970-01-01' + $whole * interval '600 years'";

# The type, SQL for a random value, and the type that DuckDB sees.
my @types = (
	[ 'boolean',        'random() < 0.5',                                                         'BOOLEAN' ],
	[ 'smallint',       "$whole * 32767",                                                         'SMALLINT' ],
	[ 'integer',        "$whole * 2147483647",                                                    'INTEGER' ],
	[ 'bigint',         "$whole * 9.2e18",                                                        'BIGINT' ],
	[ 'real',           "$whole * 10 ^ ($whole * 30)",                                            'FLOAT' ],
	[ 'float8',         "(ARRAY['NaN', 'Infinity', '-Infinity', $whole * 1e300, $whole])[1 + (random() ^ 0.2 * 4)::int]", 'DOUBLE' ],
	[ 'numeric(9,2)',   "$whole * 9999999",                                                       'DECIMAL(9,2)' ],
	[ 'numeric(18,18)', "$whole * 0.99",                                                          'DECIMAL(18,18)' ],
	[ 'numeric(38,10)', "${whole}::numeric * 9e27 + random()::numeric",                           'DECIMAL(38,10)' ],
	[ 'numeric(3,-2)',  "$whole * 90000",                                                         'DECIMAL(5,0)' ],
	[ 'numeric(60,5)',  "${whole}::numeric * 1e50",                                               'VARCHAR' ],
	[ 'numeric',        "round(${whole}::numeric / 7, (random() * 50)::int)",                     'VARCHAR' ],
	[ 'date',           $time,                                                                    'DATE' ],
	[ 'time',           $time,                                                                    'TIME' ],
	[ 'timestamp',      $time,                                                                    'TIMESTAMP' ],
	[ 'timestamptz',    $time,                                                                    'TIMESTAMP WITH TIME ZONE' ],
	[ 'uuid',           'md5(random()::text)',                                                    'UUID' ],
	[ 'bytea',          "substr(sha256(random()::text::bytea), (random() * 40)::int)",            'BLOB' ],
	[ 'json',           "json_build_array(random(), $text)",                                      'JSON' ],
	[ 'jsonb',          "jsonb_build_object('k', $text)",                                         'JSON' ],
	[ 'text',           $text,                                                                    'VARCHAR' ],
	[ 'char(5)',        'left(md5(random()::text), 3)',                                           'VARCHAR' ],
	[ 'interval',       "$whole * interval '3 years 2 days'",                                     'VARCHAR' ],
	[ 'inet',           "'10.0.0.0'::inet + (random() * 1000)::int",                              'VARCHAR' ],
	[ 'int4range',      'int4range(0, (random() * 9)::int)',                                      'VARCHAR' ],
	[ 'src.mood',       "CASE WHEN random() < 0.5 THEN 'calm' ELSE 'a,\"b' END",                  'VARCHAR' ],
	[ 'src.count',      'random() * 100',                                                         'INTEGER' ]);

# Each type as it is, in long runs of few values, and in an array.
sub create_random_table
{
	my ($src) = @_;
	my @columns = ('i AS id');
	for my $n (0 .. $#types)
	{
		my ($type, $random) = @{ $types[$n] };
		my $value = "CASE WHEN random() > 0.15 THEN ($random)::$type END::$type";
		push @columns, "$value AS plain_$n", "(SELECT array_agg($value) FROM generate_series(0, 5))[(i / 20 + (random() < 0.1)::int) % 6 + 1]::$type AS few_$n";
		push @columns, "CASE WHEN random() > 0.1 THEN ARRAY(SELECT $value FROM generate_series(1, i % 4)) END::$type\[] AS list_$n" unless $type eq 'src.count';
	}
	sql($src, "CREATE TYPE src.mood AS ENUM ('calm', 'a,\"b'); CREATE DOMAIN src.count AS int; SELECT setseed(1.0 / $seed);
		CREATE TABLE src.t AS SELECT @{[ join ', ', @columns ]} FROM generate_series(1, 700) i");
	return (['id', 'INTEGER'], map { ([ "plain_$_", $types[$_][2] ], [ "few_$_", $types[$_][2] ], $types[$_][0] eq 'src.count' ? () : [ "list_$_", "$types[$_][2]\[]" ]) } 0 .. $#types);
}

# Both readers print each value as PostgreSQL takes it, in CSV.
my $print_by_pyarrow = <<'END';
import sys, pyarrow.parquet as pq
def text(value):
    if isinstance(value, list):
        return '{' + ','.join('NULL' if v is None else '"' + text(v).replace('\\', '\\\\').replace('"', '\\"') + '"' for v in value) + '}'
    return '\\x' + value.hex() if isinstance(value, bytes) else str(value)
with open(sys.argv[2], 'w') as out:
    for row in pq.read_table(sys.argv[1]).to_pylist():
        print(','.join('' if v is None else '"' + text(v).replace('"', '""') + '"' for v in row.values()), file=out)
END

my $check_statistics = <<'END';
import sys, pyarrow.parquet as pq
file, checked = pq.ParquetFile(sys.argv[1]), 0
for index, values in enumerate(file.read().to_pydict().values()):
    values = [v for value in values for v in (value if isinstance(value, list) else [value]) if v is not None]
    bounds = file.metadata.row_group(0).column(index).statistics
    if bounds.has_min_max:
        same = lambda v: v.bytes if hasattr(v, 'bytes') else v.encode() if isinstance(v, str) else v
        assert (same(bounds.min), same(bounds.max)) == (min(map(same, values)), max(map(same, values))), index
        checked += 1
print(checked)
END

sub printed_by_duckdb
{
	my ($name, $type) = @_;
	my $printed = sub { $type =~ /BLOB/ ? "'\\x' || hex($_[0])" : "$_[0]::varchar" };
	return $printed->($name) unless $type =~ /\[\]/;
	return "'{' || array_to_string(list_transform($name, lambda v: coalesce('\"' || replace(replace(@{[ $printed->('v') ]}, '\\', '\\\\'), '\"', '\\\"') || '\"', 'NULL')), ',') || '}'";
}

sub reads_back
{
	my ($src, $copy_from, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql($src, "DROP TABLE IF EXISTS src.back; CREATE TABLE src.back (LIKE src.t); COPY src.back FROM $copy_from");
	is(sql($src, 'SELECT a.id, key, x.value, y.value FROM src.t a FULL JOIN src.back b USING (id)
		LEFT JOIN json_each_text(to_json(a)) x ON true LEFT JOIN json_each_text(to_json(b)) y USING (key) WHERE x.value IS DISTINCT FROM y.value LIMIT 3')
		  . sql($src, 'SELECT count(*) FROM src.back'), sql($src, 'SELECT count(*) FROM src.t'), $name);
}

with_sources 'a seeded random table of every type', sub {
	my ($src, $from) = @_;
	my @columns = create_random_table($src);
	my $printed = new_folder() . '/printed.csv';
	for my $compression ($from eq 'NULL' ? qw(zstd gzip) : qw(snappy none))
	{
		my $file = export($from, 'src.t', "\"compression\": \"$compression\"") . '/data_0.parquet';
		is(duckdb("SELECT column_name, column_type FROM (DESCRIBE FROM '$file')"), join("\n", map { join '|', @$_ } @columns), "$compression: the types are real ones");
		is(duckdb("SELECT DISTINCT lower(compression) FROM parquet_metadata('$file')"), $compression =~ s/none/uncompressed/r, 'and so is the codec');
		duckdb("COPY (SELECT @{[ join ', ', map { printed_by_duckdb(@$_) } @columns ]} FROM '$file') TO '$printed' (HEADER false)");
		reads_back($src, "'$printed' CSV", 'DuckDB reads it back equal');
		python($print_by_pyarrow, $file, $printed);
		reads_back($src, "'$printed' CSV", 'pyarrow reads it back equal');
		cmp_ok(python($check_statistics, $file), '>', 65, 'the statistics are the true bounds');
		is(duckdb("SELECT path_in_schema FROM parquet_metadata('$file') WHERE path_in_schema IN ('id', 'few_2') AND encodings LIKE '%DICTIONARY%'"), 'few_2', 'values that repeat get a dictionary');
	}
	reads_back($src, "'@{[ export($from, 'src.t', '\"format\": \"csv\"') ]}/data_0.csv' CSV HEADER", 'COPY reads CSV back equal');
};

subtest 'many pages and row groups' => sub {
	sql($source, "CREATE TABLE big AS SELECT i, i / 1000 AS run, CASE WHEN i % 7 > 0 THEN md5(i::text) END AS hash, ARRAY[i, NULL, -i]::int8[] AS list, i % 3 = 0 AS flag FROM generate_series(1, 300000) i");
	my $file     = export("'remote'", 'big', '') . '/data_0.parquet';
	my $checksum = 'SELECT sum(i), sum(run), count(hash), sum(i * ascii(hash)), sum(list[1] - list[3]), count(list[2]), sum(i * flag::int) FROM';
	is(duckdb("$checksum '$file'"), sql($source, "$checksum big"), 'all values are there');
	is(duckdb("SELECT count(DISTINCT row_group_id) FROM parquet_metadata('$file')"), 2, 'in two row groups');
	is(duckdb("SELECT count(*) FROM '$file' WHERE i > 299990"), 10, 'which a filter can skip');

	for my $format ('"format": "parquet"', '"format": "csv"', '"format": "csv", "compression": "gzip"', '"format": "csv", "compression": "zstd"')
	{
		my $folder = export("'remote'", 'big', "$format, \"file_max_bytes\": \"1MB\"");
		my @sizes  = map { -s "$folder/$_" } files_in($folder);
		ok(max(@sizes) <= 2**20 && sum(@sizes) / $#sizes > 0.75 * 2**20, "$format: files are near file_max_bytes, and not above");
		is(duckdb("SELECT sum(i), count(hash) FROM '$folder/*.@{[ (files_in($folder))[0] =~ s/.*?\.//r ]}'"), sql($source, 'SELECT sum(i), count(hash) FROM big'), 'and have all rows');
	}
};

with_sources 'numeric without precision', sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, n numeric, d date);
		INSERT INTO src.t VALUES (1, 1.25, '2021-01-01'), (2, round(1 / 3.0, 20), '2022-01-01'), (3, round(2::numeric(50, 45) / 3, 45), '2023-01-01'), (4, 'NaN', '2024-01-01')");
	my $folder = export($from, 'src.t', '"partition_column": "d"', '{part_year}');
	same_as_source($src, 'src.t', $folder, 'id, n', 'the values are exact');
	is(duckdb("SELECT count(*), min(type), max(type) FROM parquet_schema('$folder/*/*') WHERE name = 'n'"), '4|BYTE_ARRAY|BYTE_ARRAY', 'with one schema in all partitions');

	sql($dst, "SELECT incsync_alter_stream('t', '{\"column_types\": {\"N\": \"decimal(38, 20)\"}}')");
	run_fails($dst, 't', 'cannot be written to Parquet as decimal\(38,20\).*column "n" of the row with key \(id\)=\(3\)', 'column_types never rounds');
	sql($src, 'DELETE FROM src.t WHERE id > 2');
	run_stream($dst, 't');
	is(exported_rows($folder, 'n'), "0.33333333333333333333\n1.25000000000000000000", 'but gives a decimal where it fits');
};

subtest 'values that Parquet cannot hold' => sub {
	for my $value ("'infinity'::date", "'-infinity'::timestamptz", "'294276-01-01'::timestamp", "'24:00'::time", "'NaN'::numeric(5,1)", "'{{1},{2}}'::int[]", "ARRAY['infinity'::date]")
	{
		sql($source, "DROP TABLE IF EXISTS odd; CREATE TABLE odd AS SELECT 7 AS id, $value AS v; ALTER TABLE odd ADD PRIMARY KEY (id)");
		ok(!eval { export("'remote'", 'odd', ''); 1 } && $@ =~ /cannot be written to Parquet.*column "v" of the row with key \(id\)=\(7\)/s, "$value names row and column");
		same_as_source($source, 'odd', export("'remote'", 'odd', '"column_types": {"v": "string"}'), 'v', 'and can be a string');
	}
	sql($source, 'DROP TABLE odd; CREATE TABLE odd AS SELECT v::float8 FROM (VALUES (1e20), (-1.5e-7), (0)) t (v)');
	is(exported_rows(export("'remote'", 'odd', '"column_types": {"v": "numeric(30,8)"}'), 'v'), "-0.00000015\n0.00000000\n100000000000000000000.00000000", 'a float can be a decimal');
};

# Only a name that the session has yet to look up waits for the lock of pg_namespace.
subtest 'a cancel while a type of column_types is looked up' => sub {
	export("'remote'", 'odd', '');
	my $set_type = sub { "SELECT incsync_alter_stream('t', '{\"column_types\": {\"v\": \"$_[0]\"}}');" };
	my ($session, $locker) = map { $dst->background_psql('postgres', on_error_stop => 0) } 1, 2;
	my $wait_for_session = sub {
		for (1 .. 100 * $PostgreSQL::Test::Utils::timeout_default)
		{
			return if $locker->query_safe('SELECT count(*) FROM pg_locks, pg_sleep(0.01) WHERE NOT granted');
		}
		die 'the lookup does not wait';
	};
	my $outcome = sub { my $message = $session->query('\echo :LAST_ERROR_MESSAGE'); $session->{stderr} = ''; $message };

	$session->query_safe($set_type->('numeric(9,2)'));
	$locker->query_safe('BEGIN; LOCK pg_namespace');
	is($session->query_safe($set_type->('numeric(9,3)') . '\echo :SQLSTATE') =~ s/^\n//r, '00000', 'nothing else in the call waits');

	$session->query_until(qr/begun/, "\\echo begun\n" . $set_type->('unseen.money') . "\n");
	$wait_for_session->();
	$locker->query_safe('SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted');
	is($outcome->(), 'canceling statement due to user request', 'is a cancel, not an invalid type');

	$session->query_until(qr/begun/, "\\echo begun\nSET statement_timeout = '300ms'; " . $set_type->('unseen.money') . "\n");
	is($outcome->(), 'canceling statement due to statement timeout', 'and so is a timeout');
	$_->quit for $locker, $session;
	like((try_sql($dst, $set_type->('unseen.money')))[1], qr/ERROR: +invalid type for column "v"/, 'a lookup that fails by itself is an invalid type');
};

subtest 'CSV' => sub {
	sql($source, q{CREATE TABLE sheet AS SELECT * FROM (VALUES (-1, NULL), (2, ''), (3, 'a;"b"'), (4, E'x\r\ny'), (5, '=1+1'), (6, '-2,5')) t (id, "@note")});
	is(slurp_file(export("'remote'", 'sheet', '"format": "CSV"') . '/data_0.csv'),
		qq{id,\@note\r\n-1,\r\n2,""\r\n3,"a;""b"""\r\n4,"x\r\ny"\r\n5,=1+1\r\n6,"-2,5"\r\n}, 'is that of RFC 4180, and NULL is no empty string');
	is(slurp_file(export("'remote'", 'sheet', '"format": "csv", "delimiter": ";", "escape_formulas": true, "where": "id NOT IN (2, 4)"') . '/data_0.csv'),
		qq{id;"'\@note"\r\n-1;\r\n3;"a;""b"""\r\n5;"'=1+1"\r\n6;"'-2,5"\r\n}, 'formulas can be escaped, but not numbers');
	my $folder = export("'remote'", 'sheet', '"header": false, "delimiter": "tab", "file_max_rows": 4', 'sheet.csv.gz');
	is(python('import sys, gzip; print(repr(gzip.open(sys.argv[1]).read()))', "$folder/sheet.csv.gz/data_1.csv.gz"), q{b'5\t=1+1\r\n6\t-2,5\r\n'}, 'the name can say the format');
};

subtest 'files are in UTF-8' => sub {
	my $folder = new_folder();
	sql($dst, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
	sql($dst, "CREATE EXTENSION incsync; CREATE TABLE t AS SELECT 'café' AS \"où\";
		SELECT incsync_create_stream(f, NULL, 't', 'file://$folder/' || f, mode => 'full', options => jsonb_build_object('format', f)) FROM unnest('{csv, parquet}'::text[]) f;
		SELECT incsync_run_all()", database => 'latin');
	is(duckdb("SELECT \"où\" FROM '$folder/$_/*.$_'"), 'café', "$_, from a LATIN1 database") for qw(csv parquet);
};

done_testing();
