# Format iceberg: what pyiceberg reads after each kind of run, in every mode.
use strict;
use warnings;

use FileTest    qw(files_in new_folder);
use IncsyncTest qw(sql try_sql run_stream verify);
use LakeTest    qw(:all);
use ModeTest    qw(:all);
use Test::More;

require_lake_tools();
my ($source, $destination) = start_mode_pair('max_worker_processes = 12', "shared_preload_libraries = 'incsync'");
my %reading = (cursor => '"cursor_column": "c"', xmin => '"cursor_column": "xmin"', full => '"mode": "full"', log => '"mode": "log"');
my ($folder, $url);

# Returns the messages.
sub try_lake
{
	my ($mode, $options, $table) = @_;
	$folder = new_folder() . '/t';
	$url    = "file://$folder";
	my $place = $table ? "$url/{stream_table}" : $url;
	return (try_sql($destination, "SELECT incsync_create_stream('t', 'remote', '@{[ $table // 'src.t' ]}', '$place', options => \$\${\"format\": \"iceberg\", $reading{$mode}@{[ $options ? qq(, $options) : '' ]}}\$\$)"))[1];
}

sub add_lake
{
	my (@arguments) = @_;
	my $messages = try_lake(@arguments);
	die $messages if $messages =~ /ERROR/;
}

sub make_table
{
	my ($columns, $rows) = @_;
	sql($source, "CREATE TABLE src.t ($columns, c bigint); @{[ stamp('src.t') ]} INSERT INTO src.t $rows");
}

# Returns what the run has inserted, updated and deleted.
sub change
{
	my ($statements) = @_;
	sql($source, $statements) if $statements;
	return sql($destination, "SELECT rows_inserted, rows_updated, rows_deleted FROM incsync_run('t')");
}

sub alter
{
	my ($options) = @_;
	return (try_sql($destination, "SELECT incsync_alter_stream('t', \$\${$options}\$\$)"))[1];
}

sub is_equal
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	same_in_lake($source, 'src.t', $url, $name);
}

sub count_files
{
	my ($kind) = @_;
	return sql($destination, "SELECT count(*) FROM incsync.lake_files WHERE kind = '$kind' AND retired_sequence IS NULL");
}

with_modes_here('a table with a key', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, word text', "SELECT n, 'w' || n FROM generate_series(1, 1000) n");
	add_lake($mode, '"deletes": "hard"');
	is(change(), '1000|0|0', 'is copied');
	is_equal('whole');
	my $first = pyiceberg("str(table('$url').metadata.current_snapshot_id)");
	is(change("UPDATE src.t SET word = NULL WHERE id IN (5, 500); UPDATE src.t SET id = -7 WHERE id = 7; DELETE FROM src.t WHERE id = 9; INSERT INTO src.t VALUES (2000)"), '2|2|2', 'follows changes');
	is_equal('of each kind');
	is(sql($destination, "SELECT sum(rows) FROM incsync.lake_files WHERE kind = 'data'"), 1004, 'without writing the other rows');
	is(lake_query($source, "rows(table('$url'), snapshot_id=$first)", 'word text', 'SELECT count(word) FROM lake'), 1000, 'an earlier snapshot stays');

	my @files = files_in($folder);
	is(change(), '0|0|0', 'an idle run');
	is_deeply([ files_in($folder) ], \@files, 'writes nothing');
	is(verify($destination, 't'), '0|0|0|0', 'it verifies');
	is(sql($destination, "SELECT string_agg(detail, ' ') FROM incsync_validate('t') WHERE ok IS NOT TRUE"), '', 'validates');
	like(sql($destination, "SELECT incsync_explain('t')"), $mode eq 'log' ? qr/last state of each key/ : qr/Iceberg snapshot of changed rows by key \(id\).*id int, word string, c long/s, 'and explains itself');

	alter('"iceberg_updates": "rewrite"');
	change('UPDATE src.t SET word = id WHERE id = 1; DELETE FROM src.t WHERE id = 2');
	is(count_files('deletes'), 0, 'rewriting leaves no delete file');
	is_equal('and the same rows');
	alter('"max_delete_fraction": 1');
	sql($source, "TRUNCATE src.t; INSERT INTO src.t VALUES (1, 'again')");
	sql($destination, "SELECT incsync_run('t', @{[ $mode eq 'log' ? 'false' : 'true' ]})");
	is_equal('it follows a TRUNCATE');
	has_only_needed_files($url, $folder, 'and has no file that no snapshot needs');
});

with_modes_here('values of every type', 'cursor', 'log', sub {
	my ($mode) = @_;
	sql($source, "CREATE TYPE src.mood AS ENUM ('ok'); CREATE TYPE src.pair AS (a int, b text)");
	make_table(
		'id text PRIMARY KEY, yes bool, small int2, big int8, f4 float4, f8 float8, d9 numeric(9,2), d18 numeric(18,0), d20 numeric(20,3), d38 numeric(38,10), any_number numeric, day date, clock time,
		moment timestamp, instant timestamptz, u uuid, bytes bytea, span interval, ip inet, mood src.mood, ints int[], words text[], amounts numeric(20,1)[], "odd ""name""" text',
		<<~'SQL');
		VALUES ('a key that is longer than sixteen bytes', true, -5, -9223372036854775808, 1.5, 'NaN', -1234567.89, 999999999999999999, -99999999999999999.999, -1234567890123456789012345678.0123456789, 1.50,
			'0001-01-01', '23:59:59.999999', '1969-12-31 23:59:59.5', '2024-02-29 12:00+05', 'f79c3e09-677c-4bbd-a479-3f349cb785e7', '\x00ff', '1 day', '10.0.0.1/8', 'ok', '{1,NULL,3}', '{"",NULL,é}', '{-1.5}', repeat('é', 5000)),
		('', false, 0, 0, '-0', '-Infinity', 0, 0, 0, 0, 'NaN', '9999-12-31', '00:00', NULL, NULL, NULL, '', NULL, NULL, NULL, '{}', '{}', '{}', ''),
		('nulls', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
		SQL
	add_lake($mode, '"compression": "gzip"');
	change();
	is_equal('arrive');
	like(pyiceberg("fields(table('$url'))"), qr/small int, 4 big long.*d38 decimal\(38, 10\), 11 any_number string, 12 day date, 13 clock string.*u uuid.*ints list<int>/, 'in types that Spark has');
	for my $codec (qw(snappy none zstd))
	{
		alter(qq("compression": "$codec"));
		change('UPDATE src.t SET small = small + 1 WHERE yes');
		is(verify($destination, 't'), '0|0|0|0', "are read back from $codec");
	}
	is_equal('also after their files are written again');
});

with_modes_here('uuids and wide decimals that recur', 'cursor', sub {
	make_table('id int PRIMARY KEY, u uuid, wide numeric(19,0)', 'SELECT n, md5((n % 3)::text)::uuid, 7 FROM generate_series(1, 100) n');
	add_lake('cursor');
	change();
	is_equal('arrive');
	is(pyiceberg("', '.join(hazards_for_spark(table('$url')))"), '', 'in a form that Spark reads rightly');
});

with_modes_here('partitions', 'cursor', sub {
	make_table('id bigint PRIMARY KEY, at timestamptz, day date, region text, amount numeric(20,2), u uuid, yes bool', <<~'SQL');
		SELECT n, timestamptz '1969-12-31 22:30+00' + n * n * interval '1 hour', date '1969-12-01' + n * 20, (ARRAY['eu', 'a/b é', NULL])[n % 3 + 1], (n - 20) * 6.4, md5(n::text)::uuid, n % 2 = 0 FROM generate_series(0, 39) n
		SQL
	add_lake('cursor', '"partition_by": "month(at), region"');
	change();
	my @cases = (
		[ '"month(at), region"',                    "region = 'eu' and at < '1970-01-01T00:00:00+00:00'", 1 ],
		[ '["hours(at)"]',                          "at = '1969-12-31T23:30:00+00:00'",                   1 ],
		[ '"YEAR(day), yes"',                       "day < '1970-01-01' and yes = true",                  1 ],
		[ '"day(at), amount"',                      'amount = -128.00',                                   1 ],
		[ '"bucket(7, id), bucket(region, 5)"',     "id = 4 and region = 'a/b é'",                        1 ],
		[ '"bucket(9, amount), bucket(9, at)"',     "amount = -128.00 and at = '1969-12-31T22:30:00+00:00'", 1 ],
		[ '"bucket(9, u), bucket(3, day)"',         "u = 'c4ca4238-a0b9-2382-0dcc-509a6f75849b' and day = '1969-12-21'", 1 ],
		[ '"day"',                                  "day >= '1972-01-01'",                                1 ]);
	for my $case (@cases)
	{
		my ($terms, $filter, $files) = @$case;
		is(alter(qq("partition_by": $terms)), '', "by $terms");
		change('UPDATE src.t SET yes = NOT yes, region = \'us\', day = day - 400 WHERE id = 30');
		is_equal('hold all rows');
		is(pyiceberg(qq{len(list(table('$url').scan(row_filter="$filter").plan_files()))}), $files, 'and let a reader skip files');
	}
	my %refused = ('week(at)' => 'invalid term', 'bucket(0, id)' => 'invalid term', 'month(at' => 'invalid term', 'hour(day)' => 'by the hour of column "day"', 'month(at), day(at)' => 'twice', 'regoin' => 'nearest column is region', u => 'by its bucket');
	like(alter(qq("partition_by": "$_")), qr/ERROR: .*$refused{$_}/s, "$_ is refused") for sort keys %refused;
});

with_modes_here('columns that change', 'cursor', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, name text, f float4, price numeric(5,2), code int, gone int', "SELECT n, 'n', 0.5, 1.25, n, n FROM generate_series(1, 100) n");
	add_lake($mode, '"partition_by": "name", "deletes": "ignore"');
	change();
	is(change('ALTER TABLE src.t RENAME name TO title; ALTER TABLE src.t ADD empty text, DROP gone, ALTER id TYPE bigint, ALTER f TYPE float8, ALTER price TYPE numeric(22,2)'), '0|0|0', 'cost no row');
	is(pyiceberg("fields(table('$url'))"), '1 id long, 2 title string, 3 f double, 4 price decimal(22, 2), 5 code int, 7 c long, 8 empty string', 'since they keep their ids');
	is_equal('and values');
	is(lake_query($source, "rows(table('$url'), row_filter='id = 5 and f = 0.5')", 'id int', 'TABLE lake'), 5, 'and bounds');
	is(change('ALTER TABLE src.t ADD gone int DEFAULT 7; UPDATE src.t SET id = 5000000000 WHERE id = 1'), '1|99|0', 'a new one is filled');

	change('DELETE FROM src.t WHERE id = 2');
	change('ALTER TABLE src.t ALTER code TYPE text, ALTER price TYPE numeric(9,3)');
	is(lake_query($source, $url, 'id bigint, code text, price numeric', 'SELECT count(*), max(code || price) FILTER (WHERE id = 2) FROM lake'), '101|21.250', 'another type gets even the values that the source has lost');
	sql($source, "ALTER TABLE src.t ALTER title TYPE int USING length(title)");
	alter('"partition_by": null');
	like(run_error('t'), qr/stored value does not fit.*overwrite => true/s, 'or else stops the stream');
	sql($destination, "SELECT incsync_run('t', overwrite => true)");
	is_equal('until an overwrite');

	change('ALTER TABLE src.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, code)');
	change("INSERT INTO src.t (id, code) VALUES (3, 'other'); UPDATE src.t SET f = 1 WHERE id = 4");
	is_equal('a wider key is followed');
});

# Trino refuses a table that has a spec with a column that is gone, or with the name of another.
with_modes_here('partition columns that change', 'cursor', sub {
	make_table('id int PRIMARY KEY, p int, at date', "VALUES (1, 1, '2024-01-01')");
	add_lake('cursor', '"partition_by": "p, month(at)"');
	my $specs = sub { change(@_); pyiceberg("' / '.join(' '.join(f'{f.name}:{f.source_id}' for f in s.fields) for s in table('$url').metadata.partition_specs)") };
	is($specs->(),                                     'p:2 at_month:3',        'begin with their names');
	is($specs->('ALTER TABLE src.t ADD at_month int'), 'p:2 at_month_:3',       'and give way to a new column');
	is($specs->('ALTER TABLE src.t ALTER p TYPE varchar'), 'p_1002:6 at_month_:3', 'or type');
	alter('"partition_by": "id"');
	is($specs->(),                           'p_1002:6 at_month_:3 / id:1', 'an earlier spec stays');
	is($specs->('ALTER TABLE src.t DROP p'), 'id:1',                        'until its column goes');
	is(pyiceberg("len(table('$url').snapshots())"), 1, 'and takes the snapshots along that may need it');
	is_equal('the rows stay');
});

with_modes_here('a history', 'cursor', 'xmin', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, n int, extra int', 'VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)');
	add_lake($mode, '"write_mode": "append", "deletes": "hard"');
	change();
	change($_) for 'UPDATE src.t SET n = 10 WHERE id = 1', 'DELETE FROM src.t WHERE id = 2', 'INSERT INTO src.t VALUES (2, 20)', 'ALTER TABLE src.t DROP extra';
	change("UPDATE src.t SET n = $_ WHERE id = 3") for 31 .. 39;
	sql($destination, "SELECT incsync_reset('t')");
	is(change(), '0|0|0', 'gets nothing from reading all again');
	is(lake_query($source, $url, 'id int, _incsync_op text, _incsync_seq int', "SELECT string_agg(_incsync_op || id, ' ' ORDER BY _incsync_seq) FROM lake"), 'r1 r2 r3 u1 d2 c2' . ' u3' x 9, 'has each version once');
	cmp_ok(count_files('data'), '<', 8, 'in few files');
	is(verify($destination, 't'), '0|0|0|0', 'and verifies');
	return if $mode ne 'log';
	change('TRUNCATE src.t; INSERT INTO src.t VALUES (3, 0)');
	is(sql($destination, "SELECT destination_rows, missing + extra + different FROM incsync_verify('t')"), '1|0', 'a TRUNCATE ends all rows');
});

with_modes_here('rows without a key', 'cursor', 'full', 'log', sub {
	my ($mode) = @_;
	sql($source, 'CREATE TABLE src.t (n int, c bigint); INSERT INTO src.t VALUES (1, 1), (1, 1), (2, 1); ALTER TABLE src.t REPLICA IDENTITY FULL');
	like(try_lake($mode), qr/needs an upsert_key/, 'cannot be merged') if $mode ne 'full';
	add_lake($mode, $mode eq 'full' ? '' : '"write_mode": "append"');
	change();
	is(change('INSERT INTO src.t VALUES (1, 1), (3, 2)'), '2|0|0', 'are counted');
	is_equal('and each is there as often');
	return if $mode eq 'log';
	sql($destination, "SELECT incsync_reset('t')");
	is(change(), '0|0|0', 'also when they are read again');
	is(change('DELETE FROM src.t WHERE ctid = (SELECT min(ctid) FROM src.t)'), $mode eq 'full' ? '0|0|1' : '0|0|0', 'mode full removes one of several');
	is(verify($destination, 't'), $mode eq 'full' ? '0|0|0|0' : '0|1|0|0', 'and verify counts them');
});

with_modes_here('snapshots of all rows', 'full', sub {
	make_table('id int PRIMARY KEY', 'VALUES (1), (2)');
	add_lake('full', '"write_mode": "append", "partition_by": "day(_incsync_synced_at)"');
	change($_) for '', 'DELETE FROM src.t WHERE id = 1';
	is(lake_query($source, $url, '_incsync_synced_at timestamptz', 'SELECT count(*) FROM lake GROUP BY _incsync_synced_at ORDER BY _incsync_synced_at'), "2\n1", 'have their times');
	is(verify($destination, 't'), '0|0|0|0', 'and the last is compared');
});

with_modes_here('a group', 'xmin', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, at date', "VALUES (1, '2024-01-01')");
	sql($source, 'CREATE TABLE src.u (id int PRIMARY KEY); INSERT INTO src.u VALUES (1)');
	add_lake($mode, '"partition_by": "month(at)", "deletes": "hard"', 'src.*');
	change($_) for '', 'UPDATE src.t SET at = at + 40; INSERT INTO src.u VALUES (2)';
	sql($destination, "SELECT incsync_schedule('t', 'continuous')");
	sql($source,      'DELETE FROM src.u WHERE id = 1; INSERT INTO src.t VALUES (2)');
	IncsyncTest::wait_for($destination, "count(*) = 2 FROM incsync.lakes WHERE pending IS NULL AND sequence_number >= 4 AND (SELECT sum(rows_deleted) FROM incsync.runs WHERE stream = 't/src.u') = 1");
	sql($destination, "SELECT incsync_pause('t'); SELECT incsync_run('t')");
	my $catalog = "catalog(type='sql', init_catalog_tables='false', uri='postgresql+psycopg://\@/postgres?host=@{[ $destination->host ]}&port=@{[ $destination->port ]}&options=-csearch_path%3Dincsync')";
	is_deeply(pyiceberg("sorted($catalog.list_tables('src'))"), [ [qw(src t)], [qw(src u)] ], 'is listed in the JDBC catalog');
	same_in_lake($source, "src.$_", "$catalog.load_table('src.$_')", "which finds $_") for qw(t u);
	like(eval { pyiceberg("append($catalog.load_table('src.u'), [{'id': 5}])") } // $@, qr/cannot update view/, 'and takes no commit');
});

with_modes_here('a parallel run', 'cursor', sub {
	make_table('id int PRIMARY KEY, n int', 'SELECT n, n FROM generate_series(1, 6000) n');
	sql($source, 'ANALYZE src.t');
	add_lake('cursor', '"parallel": 3, "chunk_rows": 200');
	like(run_stream($destination, 't'), qr/with up to 3 workers/, 'makes the first copy');
	sql($source, 'UPDATE src.t SET n = -n WHERE id % 2 = 0; ANALYZE src.t');
	like(run_stream($destination, 't'), qr/with up to 3 workers.*3000 updated/s, 'and applies changes');
	is_equal('rightly');
	cmp_ok(count_files('data'), '<', 8, 'and its small files are merged');
	has_only_needed_files($url, $folder, 'with none left over');
});

with_modes_here('bad rows', 'cursor', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, day date', "SELECT n, CASE n WHEN 7 THEN date 'infinity' END FROM generate_series(1, 50) n");
	add_lake($mode, '"deletes": "hard"');
	like(run_error('t'), qr/"infinity" cannot be written.*column "day" of the row with key \(id\)=\(7\)/s, 'stop the stream');
	alter('"on_error": "quarantine"');
	is(change(), '49|0|0', 'or are put aside');
	is(change("UPDATE src.t SET day = CASE id WHEN 20 THEN date '-infinity' ELSE '2024-01-01' END WHERE id BETWEEN 11 AND 30"), '0|19|0', 'also among changes');
	is(verify($destination, 't'), '2|0|0|0', 'and count as missing');
	change('UPDATE src.t SET day = NULL WHERE id = 7');
	is(sql($destination, "SELECT status FROM incsync_retry('t'); SELECT key FROM incsync.rejected"), qq(succeeded\n{"id": 20}), 'until they are mended');
	change('DELETE FROM src.t WHERE id = 20');
	is_equal('or deleted');
});

with_modes_here('masks', 'cursor', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, ssn text, note text', "SELECT n, 'S3CRET', 'S3CRET' FROM generate_series(1, 3) n");
	add_lake($mode, '"deletes": "ignore", "compression": "none", "snapshot_retention": 0');
	change($_) for '', 'DELETE FROM src.t WHERE id = 3';
	like(alter('"mask": {"id": "null"}'), qr/ERROR: .*part of the key/s, 'cannot empty the key');
	like(alter('"mask": {"id": "hash", "ssn": "null", "note": {"constant": "-"}}'), qr/older snapshots keep the values/, 'warn of snapshots');
	is(change(), '0|0|0', 'apply to the stored rows');
	is(lake_query($source, $url, 'id text, ssn text, note text', 'SELECT count(*), min(length(id)), count(ssn), max(note) FROM lake'), '3|64|0|-', 'even to one that the source has deleted');
	change();
	is(join(' ', grep { PostgreSQL::Test::Utils::slurp_file("$folder/$_") =~ /S3CRET/ } files_in($folder)), '', 'and leave no clear value once those have expired');
});

with_modes_here('damage', 'cursor', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, n int', 'SELECT n, n FROM generate_series(1, 100) n');
	add_lake($mode, '"deletes": "hard", "file_max_rows": 50');
	change($_) for '', 'UPDATE src.t SET n = 0 WHERE id IN (1, 60)';
	my $name_of = sub { "$folder/" . sql($destination, "SELECT name FROM incsync.lake_files WHERE kind = '$_[0]' AND retired_sequence IS NULL ORDER BY id LIMIT 1") =~ s/.*\.(\w+)/($1 eq 'avro' ? 'metadata' : 'data') . "\/$&"/er };
	unlink $name_of->($_) or die "$_: $!" for 'deletes', 'manifest';
	open my $file, '+<', $name_of->('data') or die $!;
	print {$file} 'PAR2';
	close $file;
	like(sql($destination, "SELECT missing, different, repaired, sample_keys FROM incsync_verify('t', true)"), qr/^49\|3\|52\|.*damaged file.*missing \(id\)=\(2\)/, 'is found and mended');
	is_equal('for readers');
	return if $mode eq 'log';

	sql($source, 'SET session_replication_role = replica; UPDATE src.t SET n = -1 WHERE id = 30');
	alter('"verify_schedule": "1s", "verify_repair": true');
	IncsyncTest::wait_for($destination, "verified_at IS NOT NULL FROM incsync.status");
	alter('"verify_schedule": null');
	is_equal('and so is a change behind the cursor, with nobody calling');
});

with_modes_here('a copy that keeps failing', 'cursor', 'log', sub {
	my ($mode) = @_;
	make_table('id int PRIMARY KEY, d date', "SELECT n, CASE n WHEN 4990 THEN date 'infinity' END FROM generate_series(1, 5000) n");
	add_lake($mode, '"file_max_rows": 1000');
	for my $try (1 .. 3)
	{
		like((try_sql($destination, "SELECT incsync_run('t')"))[1], qr/ERROR.*infinity/, "fails on try $try");
		is(scalar(() = glob "$folder/data/*"), 4, 'and leaves the files of that try alone');
	}
	change('UPDATE src.t SET d = NULL WHERE id = 4990');
	is_equal('until the row is mended');
});

with_modes_here('many small runs', 'cursor', sub {
	make_table('id int PRIMARY KEY, n int', 'SELECT n, n FROM generate_series(1, 3000) n');
	add_lake('cursor', '"deletes": "hard", "snapshot_retention": "0s"');
	my $most = 0;
	for my $run (1 .. 40)
	{
		change("UPDATE src.t SET n = $run WHERE id % 331 = $run; DELETE FROM src.t WHERE id = 3000 - $run");
		my $count = sql($destination, 'SELECT greatest(count(*), (SELECT count(*) FROM incsync.lake_segments)) FROM incsync.lake_files WHERE retired_sequence IS NULL');
		$most = $count if $count > $most;
	}
	is_equal('leave the right rows');
	cmp_ok($most, '<', 45, 'in few files and manifests');
	change();
	is(pyiceberg("len(table('$url').snapshots())"), 1, 'old snapshots expire');
	has_only_needed_files($url, $folder, 'with their files');
	sql($destination, "SELECT incsync_drop_stream('t')");
	is(sql($destination, 'SELECT count(*) FROM (SELECT FROM incsync.lake_blocks UNION ALL SELECT FROM incsync.lake_files UNION ALL SELECT FROM incsync.lake_deletes) r'), 0, 'dropping the stream leaves nothing here');
	is_equal('and the table whole');
});

with_modes_here('what cannot work', 'cursor', sub {
	make_table('id int PRIMARY KEY', 'VALUES (1)');
	my %refused = ('"write_mode": "scd2"' => 'scd2 with format iceberg', '"deletes": "soft"' => 'soft with format iceberg', '"source_tag": "a"' => 'source_tag with', '"partition_column": "c"' => 'set option partition_by',
		'"consistent": true' => 'be consistent', '"copy_schema": "all"' => 'copy_schema', '"delimiter": ";"' => 'does not apply', '"catalog": "none"' => 'catalog "none" does not exist', '"catalog_table": "t"' => 'namespace.table',
		'"format": "parquet", "partition_by": "id"' => 'for Iceberg tables');
	like(try_lake('cursor', $_), qr/ERROR: .*$refused{$_}/s, "$_ is refused") for sort keys %refused;
	add_lake('cursor');
	change();
	like(alter($_), qr/ERROR: .*since it has written files/, "and later $_") for '"format": "parquet"', '"write_mode": "append"';
});

done_testing();
