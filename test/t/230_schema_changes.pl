# What a stream does when the columns of its source change.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($source, $dst) = start_pair();

sub start_synced
{
	my ($src, $from, $options, $type, $value) = @_;
	sql($dst, "SELECT incsync_drop_stream('t', true); DROP TABLE IF EXISTS dst.t");
	sql($src, "DROP TABLE IF EXISTS src.t; CREATE TABLE src.t (id int PRIMARY KEY, c serial, v @{[ $type // 'int' ]});
		INSERT INTO src.t (id, v) SELECT n, @{[ $value // 'n' ]} FROM generate_series(1, 10) n");
	create_stream($dst, $from, 't', "options => '{$options}'");
	run_stream($dst, 't');
}

sub type_of_v
{
	return sql($dst, "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'dst.t'::regclass AND attname = 'v'");
}

with_sources 'evolve' => sub {
	my ($src, $from) = @_;
	for my $change (q{ADD "New one" text DEFAULT 'old rows too'}, 'ADD r float8 DEFAULT random()', 'DROP v, ADD v int DEFAULT 7')
	{
		start_synced($src, $from, '');
		sql($src, "ALTER TABLE src.t $change");
		unlike(run_stream($dst, 't'), qr/WARNING/, $change);
		same_rows($src, 'src.t', $dst, 'dst.t', 'fills old rows, though no cursor has moved');
		is(run_counts($dst, 't'), '1|0|0|1', 'once');
	}

	sql($dst, "SELECT incsync_reset('t')");
	run_stream($dst, 't', '"max_run_rows": 5');
	sql($src, 'ALTER TABLE src.t ADD w int DEFAULT 1');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'also in the middle of a pass');

	sql($dst, 'ALTER TABLE dst.t ALTER w SET NOT NULL');
	sql($src, 'ALTER TABLE src.t RENAME w TO x; INSERT INTO src.t (id) VALUES (11)');
	like(run_stream($dst, 't'), qr/WARNING: .*"w" is gone/, 'a column that is gone is a warning');
	is(sql($dst, 'SELECT count(*), count(w), count(x) FROM dst.t'), '11|10|11', 'and keeps its data, while the others go on');
};

with_sources 'widening' => sub {
	my ($src, $from) = @_;
	for my $case (
		[ 'int',           '1',              'bigint',         '2 ^ 40',               'bigint' ],
		[ 'bigint',        '1',              'smallint',       '2',                    'bigint' ],
		[ 'int',           '1',              'numeric(6, 2)',  '1.25',                 'numeric(12,2)' ],
		[ 'numeric(9, 1)', '1.5',            'numeric(9, 4)',  '1.2345',               'numeric(12,4)' ],
		[ 'float4',        '0.5',            'float8',         '0.1',                  'double precision' ],
		[ 'float8',        '0.5',            'numeric',        '0.1234567890123456789', 'numeric' ],
		[ 'varchar(3)',    "'abc'",          'varchar(9)',     "'abcdefghi'",          'character varying(9)' ],
		[ 'varchar(3)[]',  "'{abc}'",        'text[]',         "'{abcd}'",             'text[]' ],
		[ 'date',          "'2024-01-01'",   'timestamptz',    "'2024-01-01 10:00'",   'timestamp with time zone' ],
		[ 'timestamp(0)',  "'2024-01-01'",   'timestamp',      "'2024-01-01 1:2:3.4'", 'timestamp without time zone' ],
		[ 'int',           '1',              'text',           "'one'",                'text' ])
	{
		my ($old, $old_value, $new, $new_value, $expected) = @$case;
		start_synced($src, $from, '', $old, $old_value);
		sql($src, "ALTER TABLE src.t ALTER v TYPE $new; INSERT INTO src.t (id, v) VALUES (11, $new_value)");
		unlike(run_stream($dst, 't'), qr/WARNING/, "$old to $new");
		is(type_of_v(), $expected, "gives $expected");
		same_rows($src, 'src.t', $dst, 'dst.t', 'which holds all values');
	}

	start_synced($src, $from, '');
	sql($dst, 'CREATE VIEW dst.report AS SELECT v FROM dst.t');
	sql($src, 'ALTER TABLE src.t ADD w int, ALTER v TYPE bigint');
	run_fails($dst, 't', qr/view dst.report uses it.*ALTER COLUMN v TYPE bigint/s, 'a view that blocks it is named');
	sql($dst, 'DROP VIEW dst.report');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'and without it all changes apply');

	sql($src, 'ALTER TABLE src.t ALTER v TYPE uuid USING md5(v::text)::uuid');
	run_fails($dst, 't', qr/changed from bigint to uuid, and no wider type/, 'unrelated types are an error');
	sql($dst, 'ALTER TABLE dst.t ALTER v TYPE text');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'until the copy can hold them');
};

with_sources 'ignore' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c serial, v numeric(5, 1), old int); INSERT INTO src.t (id, old) VALUES (1, 1), (2, 2)');
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, c int, v numeric(5, 1), old int)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'ALTER TABLE src.t ADD w int DEFAULT 5, ALTER v TYPE numeric(5, 2), DROP old; INSERT INTO src.t (id) VALUES (3)');
	like(run_stream($dst, 't'), qr/"v" changed from numeric\(5,1\) to numeric\(5,2\).*"old" is gone.*"w" is not copied/s, "is the default for a user's table, and warns") for 1, 2;
	is(rows_of($dst, 'dst.t') . type_of_v(), "(1,1,,1)\n(2,2,,2)\n(3,3,,)numeric(5,1)", 'the table is unchanged, and the other columns sync');
	sql($dst, 'ALTER TABLE dst.t ADD w int');
	run_stream($dst, 't');
	is(sql($dst, 'SELECT sum(w) FROM dst.t'), 15, 'a column that the user adds is filled');
	sql($dst, "SELECT incsync_alter_stream('t', '{}')");
	unlike(run_stream($dst, 't'), qr/WARNING/, 'the changes can be accepted');
};

with_sources 'fail' => sub {
	my ($src, $from) = @_;
	start_synced($src, $from, '"on_schema_change": "fail"');
	sql($src, 'ALTER TABLE src.t ADD w int DEFAULT 1; INSERT INTO src.t (id) VALUES (11)');
	run_fails($dst, 't', qr/"w" is new.*incsync_alter_stream/s, 'stops the stream');
	is(sql($dst, 'SELECT count(*) FROM dst.t'), 10, 'before any row');
	sql($dst, q{SELECT incsync_alter_stream('t', '{"lookback": 1, "on_schema_change": "evolve"}')});
	is(sql($dst, "BEGIN; SELECT rows_updated FROM incsync_run('t'); COMMIT"), 10, 'until another policy applies, here in a transaction');
	same_rows($src, 'src.t', $dst, 'dst.t', 'with nothing lost');
};

done_testing();
