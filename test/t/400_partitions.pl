# Which partitions a run writes, and that the files equal the source afterwards.
use strict;
use warnings;

use File::Path qw(make_path remove_tree);
use FileTest ':all';
use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

require_file_tools();
my ($source, $dst) = start_pair();
my $MONTHS = '{part_year}/{part_month}';

# A stream "t" from src.t, by the column "c" unless $more says otherwise. Returns its folder.
sub export
{
	my ($from, $path, $options, $more) = @_;
	my $folder = new_folder();
	sql($dst, "SELECT incsync_drop_stream('t', true); SELECT incsync_create_stream('t', $from, 'src.t', 'file://$folder/$path',
		@{[ $more // \"cursor_column => 'c'\" ]}, options => '{@{[ $options // '' ]}}')");
	return $folder;
}

# Runs the stream, and returns the folders in which a file was written or removed.
sub written_by_run
{
	my ($folder, $options) = @_;
	my $before = file_stamps($folder);
	run_stream($dst, 't', $options);
	my $after   = file_stamps($folder);
	my %changed = map { s{/?[^/]*$}{}r =~ s/\w+=//gr => 1 } grep { ($before->{$_} // '') ne ($after->{$_} // '') } keys %$before, keys %$after;
	return join ' ', sort keys %changed;
}

sub three_months
{
	my ($src) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, v int DEFAULT 0, c timestamptz NOT NULL DEFAULT now(), born timestamptz);
		INSERT INTO src.t SELECT i, 0, t, t FROM generate_series(0, 899) i, LATERAL (SELECT '2024-01-01'::timestamptz + i * interval '2.4 hours') s (t)");
}

with_sources 'partitions by the cursor', sub {
	my ($src, $from) = @_;
	three_months($src);
	my $folder = export($from, "tables/{stream_schema}/{stream_table}/$MONTHS", '"chunk_rows": 100');
	is(run_counts($dst, 't'), '900|900|0|0', 'the first run writes everything');
	is_deeply([ files_in($folder) ], [ map { "tables/src/t/c_year=2024/c_month=0$_/data_0.parquet" } 1 .. 3 ], "under Sling's names");
	$folder .= '/tables/src/t';
	is(written_by_run($folder), '', 'a run with no change writes nothing');
	is(sql($dst, 'SELECT rows_read FROM incsync.runs ORDER BY run_id DESC LIMIT 1'), 0, 'and reads no partition');

	sql($src, 'INSERT INTO src.t SELECT 900, 0, max(c) FROM src.t');
	is(written_by_run($folder), '2024/03', 'a row that ties with the checkpoint rewrites its partition');
	sql($src, "INSERT INTO src.t VALUES (901, 0, '2024-04-01')");
	is(written_by_run($folder), '2024/04', 'a later one leaves that alone');
	same_as_source($src, 'src.t', $folder, 'id, v', 'the files equal the source');
	is(python("import sys, pyarrow.dataset as ds; t = ds.dataset(sys.argv[1], partitioning='hive').to_table(); print(t.num_rows, *t.column_names)", $folder),
		'902 id v c born c_year c_month', 'pyarrow opens them with Hive partitioning');

	sql($src, "DELETE FROM src.t WHERE id = 5; UPDATE src.t SET c = '2024-04-02' WHERE id = 400; UPDATE src.t SET v = 1 WHERE id = 700");
	is(written_by_run($folder), '2024/04', 'without deletes, old partitions stay');
	is(sql($dst, "SELECT missing, extra, different, sample_keys FROM incsync_verify('t')") =~ s/file:.*?c_month//gr, '0|2|1|{"stale =01/","stale =02/","stale =03/"}', 'verify reports them');
	is(written_by_run($folder, '"deletes": "hard"'), '2024/01 2024/02', 'with deletes, a deleted or moved row leaves');
	is(verify($dst, 't', 1), '0|0|1|1', 'a repair mends the rest');
	same_as_source($src, 'src.t', $folder, 'id, v', 'and then they are equal again');

	sql($src, "UPDATE src.t SET v = 2 WHERE id IN (10, 500)");
	is(sql($dst, "SELECT rows_updated FROM incsync_backfill('t', '2024-02-10', '2024-02-11')"), 289, 'a backfill rewrites whole partitions');
	sql($dst, "SELECT incsync_reset('t')");
	is(written_by_run($folder), '2024/01', 'a reset rewrites those that differ');
	sql($src, "DELETE FROM src.t WHERE c < '2024-02-01'");
	sql($dst, "SELECT incsync_run('t', overwrite => true)");
	ok(!-e "$folder/c_year=2024/c_month=01", 'an overwrite removes a partition that is gone');
	remove_tree($folder);
	like(run_stream($dst, 't'), qr/are gone or have another size|so all partitions are checked/, 'an emptied folder is noticed');
	same_as_source($src, 'src.t', $folder, 'id, v', 'and filled again');
};

with_sources 'partitions by another column', sub {
	my ($src, $from) = @_;
	three_months($src);
	for my $cursor ("cursor_column => 'c'", "cursor_column => 'xmin'", "mode => 'full'")
	{
		my $folder = export($from, $MONTHS, '"partition_column": "born", "deletes": "hard"', $cursor);
		run_stream($dst, 't');
		is(written_by_run($folder), '', "$cursor: no change writes nothing");
		my $commit = begin_session($src, 'UPDATE src.t SET v = v + 1, c = now() WHERE id = 1');
		sql($src, 'UPDATE src.t SET v = v + 1, c = now() WHERE id = 400');
		is(written_by_run($folder), '2024/02', 'only a partition with a changed row is written');
		$commit->();
		is(written_by_run($folder), '2024/01', 'a late commit reaches its partition');
		sql($src, "UPDATE src.t SET born = NULL, c = now() WHERE id = (SELECT max(id) FROM src.t WHERE born IS NOT NULL)");
		is(written_by_run($folder), '2024/03 __HIVE_DEFAULT_PARTITION__/__HIVE_DEFAULT_PARTITION__', 'a row moves to the partition of NULL');
		same_as_source($src, 'src.t', $folder, 'id, v', 'the files equal the source');
	}
};

with_sources 'the names of folders', sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (c timestamptz, d date GENERATED ALWAYS AS ((c AT TIME ZONE 'UTC')::date) STORED);
		INSERT INTO src.t VALUES ('2024-01-02 07:09Z'), ('2024-12-30 23:30Z')");
	for my $case (
		[ '{part_year}/{part_week}',              '',                                   'c_year=2024/c_week=01 c_year=2025/c_week=01' ],
		[ '{part_year}/{part_month}/{part_week}', '"partition_column": "d"',            'd_year=2024/d_month=01/d_week=01 d_year=2024/d_month=12/d_week=01' ],
		[ '{PART_YEAR_MONTH}/x/{part_day}/',      '"partition_timezone": "Asia/Tokyo"', 'c_year_month=2024-01/x/c_day=02 c_year_month=2024-12/x/c_day=31' ],
		[ '{part_year_month}/{part_day}/{part_hour}/{part_minute}', '',
			'c_year_month=2024-01/c_day=02/c_hour=07/c_minute=09 c_year_month=2024-12/c_day=30/c_hour=23/c_minute=30' ])
	{
		my $folder = export($from, @$case[ 0, 1 ]);
		run_stream($dst, 't');
		is(join(' ', map { s{/data_0.parquet$}{}r } files_in($folder)), $case->[2], $case->[0]);
	}

	sql($src, "TRUNCATE src.t; INSERT INTO src.t SELECT generate_series(timestamptz '2024-11-03 04:00Z', '2024-11-03 05:59Z', '20 minutes')");
	my $folder = export($from, '{part_year_month}/{part_day}/{part_hour}/{part_minute}', '"partition_timezone": "America/New_York", "chunk_rows": 2');
	run_stream($dst, 't');
	sql($src, "INSERT INTO src.t SELECT generate_series(timestamptz '2024-11-03 06:00Z', '2024-11-03 07:00Z', '20 minutes')");
	run_stream($dst, 't');
	is(exported_rows($folder, 'c_hour::int, c_minute::int'),
		sql($src, "SELECT extract(hour FROM l), extract(minute FROM l) FROM src.t, timezone('America/New_York', c) l ORDER BY 1, 2"), 'a minute that comes twice has both its rows');
};

with_sources 'a partition that shrinks', sub {
	my ($src, $from) = @_;
	three_months($src);
	my $folder = export($from, $MONTHS, '"file_max_rows": 60');
	my $march  = "$folder/c_year=2024/c_month=03";
	run_stream($dst, 't');
	is(scalar(() = files_in($march)), 5, 'a month has five files');

	sql($src, "DELETE FROM src.t WHERE id BETWEEN 600 AND 799; INSERT INTO src.t VALUES (900, 0, '2024-03-31')");
	my $before = file_stamps($folder);
	run_fails($dst, 't', 'would delete 199 of the 300 rows of file:.*c_month=03/', 'a pruned source meets the guard');
	is_deeply(file_stamps($folder), $before, 'and no file is touched');

	mkdir "$march/.data_7.parquet.tmp" or die $!;
	like((try_sql($dst, "SELECT incsync_run('t', options => '{\"max_delete_fraction\": 1}')"))[1], qr/ERROR: +could not remove file/, 'the rewrite is cut off between two files');
	is(sql($dst, 'SELECT checkpoint FROM incsync.status'), '2024-03-30 21:36:00+00', 'and the checkpoint has not moved');
	like(eval { exported_rows($folder, 'id') } // $@, qr/Error.*data_5.parquet/s, 'a reader fails, and does not mix old files with new ones');
	rmdir "$march/.data_7.parquet.tmp";
	append_to_file("$march/.data_7.parquet.tmp", 'half');
	run_stream($dst, 't', '"max_delete_fraction": 1');
	is_deeply([ files_in($march) ], [qw(data_10.parquet data_9.parquet)], 'the next run leaves two, and no leftover');
	same_as_source($src, 'src.t', $folder, 'id', 'with exactly the new rows');

	sql($src, 'DELETE FROM src.t WHERE id < 500');
	like((try_sql($dst, "SELECT incsync_run('t', options => '{\"deletes\": \"hard\"}')"))[1], qr/would delete 500 of the 701 rows/, 'deletes are guarded as a whole');
};

with_sources "others' files", sub {
	my ($src, $from) = @_;
	three_months($src);
	my $folder = export($from, $MONTHS);
	my $march  = "$folder/c_year=2024/c_month=03";
	run_stream($dst, 't');
	append_to_file("$march/$_", 'theirs') for qw(data_1.parquet _SUCCESS);
	sql($src, "INSERT INTO src.t VALUES (900, 0, '2024-03-31')");
	run_fails($dst, 't', 'has a file that it did not write: .*data_1.parquet', 'a run refuses a folder that has one');
	is(slurp_file("$march/data_1.parquet"), 'theirs', 'and leaves it alone');

	my $again = "SELECT incsync_create_stream('t', $from, 'src.t', 'file://$folder/$MONTHS', 'c'";
	sql($dst, "SELECT incsync_drop_stream('t')");
	like((try_sql($dst, "$again)"))[1], qr/has a file that it did not write/, 'so does a new stream');
	sql($dst, "$again, options => '{\"adopt_files\": true}'); SELECT incsync_run('t')");
	is_deeply([ files_in($march) ], [qw(_SUCCESS data_3.parquet)], 'adopt_files takes them over, but for hidden ones');
	same_as_source($src, 'src.t', $folder, 'id', 'and the files equal the source');
};

with_sources 'many small files', sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (c serial); INSERT INTO src.t SELECT FROM generate_series(1, 98)');
	my $folder = export($from, 'all', '"file_max_rows": 1', "cursor_column => 'c'") . '/all';
	my $add    = sub { sql($src, 'INSERT INTO src.t DEFAULT VALUES'); run_stream($dst, 't') };
	run_stream($dst, 't');
	unlike($add->(), qr/small files/, 'are let be');
	like($add->(), qr/has 100 small files.*overwrite => true.*iceberg/s, 'up to a hundred');
	sql($dst, "SELECT incsync_alter_stream('t', '{\"file_max_rows\": null}'); SELECT incsync_run('t', overwrite => true)");
	is(scalar(() = files_in($folder)), 1, 'and the remedy makes one of them');
	same_as_source($src, 'src.t', $folder, 'c', 'with all rows');
};

with_sources 'without partitions', sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (v int, c serial); INSERT INTO src.t SELECT 1, i / 10 - 20 FROM generate_series(0, 199) i');
	my $folder = export($from, 'all', '"chunk_rows": 80', "cursor_column => 'c', lookback => 3") . '/all';
	make_path("$folder/.data_1.parquet.tmp");
	run_fails($dst, 't', 'could not remove file', 'a first run is cut off');
	rmdir "$folder/.data_1.parquet.tmp";
	run_stream($dst, 't');
	my $before = file_stamps($folder);
	run_stream($dst, 't');
	is_deeply(file_stamps($folder), $before, 'a run with no change adds no file');

	my $commit = begin_session($src, 'INSERT INTO src.t VALUES (2)');
	sql($src, 'INSERT INTO src.t SELECT 3 FROM generate_series(1, 9); INSERT INTO src.t VALUES (1, -1)');
	run_stream($dst, 't', '"lookback": 50');
	$commit->();
	run_stream($dst, 't') for 1 .. 2;
	same_as_source($src, 'src.t', $folder, 'v, c', 'each row is there once, in spite of lookback and a late commit');
	is_deeply([ files_in($folder) ], [ map { "data_$_.parquet" } 0 .. 4 ], 'each run has added a file');
	is_deeply({ %{ file_stamps($folder) }{ keys %$before } }, $before, 'and left the others');

	sql($src, 'DELETE FROM src.t WHERE c < -5');
	sql($dst, "SELECT incsync_reset('t')");
	run_fails($dst, 't', 'would delete 150 of the 211 rows', 'reading all again is guarded');
	sql($dst, "SELECT incsync_run('t', overwrite => true)");
	same_as_source($src, 'src.t', $folder, 'v, c', 'and replaces the files');
	unlink "$folder/" . (files_in($folder))[0];
	is(verify($dst, 't'), '61|0|0|0', 'verify misses a lost file');

	$folder = export($from, 'all', '', "mode => 'full'");
	run_stream($dst, 't');
	is(written_by_run($folder), '', 'mode full leaves equal files alone');
	sql($src, 'UPDATE src.t SET v = 9 WHERE c = 1');
	is(written_by_run($folder), 'all', 'and replaces others');
	same_as_source($src, 'src.t', $folder, 'v, c', 'with the rows of the source');

	$folder = export($from, 'all', '"write_mode": "append", "source_tag": "eu"', "mode => 'full'");
	run_stream($dst, 't') for 1 .. 2;
	is(exported_rows($folder, 'count(*), count(DISTINCT _incsync_synced_at), min(_incsync_source)'), '122|2|eu', 'snapshots add up');
};

with_sources 'groups, queries, transforms and new columns', sub {
	my ($src, $from) = @_;
	three_months($src);
	my $folder = new_folder();
	sql($src, 'CREATE TABLE src."../{part_day}" AS TABLE src.t; CREATE TABLE src.".." AS TABLE src.t');
	sql($dst, "SELECT incsync_create_stream('g', $from, 'src.*', 'file://$folder/in/{stream_table}/{part_year}', 'c',
		query => 'SELECT * FROM {stream_schema}.{stream_table} WHERE id < 500 AND {incremental_where_cond}',
		transform => 'SELECT source.*, id * 2 AS twice FROM source WHERE id % 2 = 0')");
	is(run_counts($dst, 'g'), '1500|750|0|750', 'all members run');
	is_deeply([ files_in($folder) ], [ map { "in/$_/c_year=2024/data_0.parquet" } qw(%2E.%2F%7Bpart_day%7D %2E. t) ], "no table's name leads out of its folder");
	sql($src, 'ALTER TABLE src.t ADD extra int DEFAULT 7');
	run_stream($dst, 'g');
	is(exported_rows("$folder/in/t", 'sum(twice), sum(extra)'), '124500|1750', 'a new column reaches all partitions');
	sql($dst, "SELECT incsync_drop_stream('g')");
};

subtest 'transactions and privileges' => sub {
	my $folder = new_folder();
	my $create = "SELECT incsync_create_stream('own', NULL, 'mine', 'file://$folder', 'c')";
	sql($dst, 'CREATE ROLE writer LOGIN; GRANT USAGE ON SCHEMA incsync TO writer; CREATE TABLE mine AS SELECT 1 AS c; GRANT SELECT ON mine TO writer');
	like((try_sql($dst, $create, user => 'writer'))[1], qr/GRANT pg_write_server_files TO writer/, 'local paths need pg_write_server_files');
	sql($dst, 'GRANT pg_write_server_files TO writer');
	like((try_sql($dst, "BEGIN; $create; SELECT incsync_run('own')", user => 'writer'))[1], qr/before its definition is committed/, 'a definition must be committed');
	sql($dst, "$create; BEGIN; SELECT incsync_run_all('own*'); ROLLBACK", user => 'writer');
	is(sql($dst, "SELECT checkpoint FROM incsync.status WHERE stream = 'own'"), 1, 'a run is not rolled back');
	is((stat "$folder/data_0.parquet")[2] & oct 777, oct 644, 'other programs can read its file');
	sql($dst, 'REVOKE pg_write_server_files FROM writer');
	run_fails($dst, 'own', 'permission denied to write files', 'each run checks the privilege');
	$folder = new_folder();
	symlink $dst->data_dir, "$folder/link" or die $!;
	like((try_sql($dst, "SELECT incsync_create_stream('bad', NULL, 'mine', 'file://$folder/link/base/x', 'c')"))[1], qr/inside the data directory/, 'the data directory is off limits');
};

subtest 'seeded changes, while workers are killed' => sub {
	srand($ENV{SEED} // 1);
	my $folder = new_folder();
	sql($source, "CREATE TABLE busy (id int PRIMARY KEY, v int, born timestamp, c serial); CREATE TABLE busy_log (v int, c serial)");
	sql($dst, "SELECT incsync_create_stream('busy', 'remote', 'busy', 'file://$folder/a/{part_year_month}/{part_day}', 'c',
			options => '{\"partition_column\": \"born\", \"deletes\": \"hard\", \"chunk_rows\": 300, \"file_max_rows\": 20}');
		SELECT incsync_create_stream('busy_log', 'remote', 'busy_log', 'file://$folder/b', 'c', options => '{\"chunk_rows\": 300, \"file_max_rows\": 5}')");
	for my $round (1 .. 10)
	{
		sql($source, "SELECT setseed(@{[ rand ]}); DELETE FROM busy WHERE random() < 0.1; INSERT INTO busy_log SELECT generate_series(1, 500);
			INSERT INTO busy SELECT id, $round, '2024-01-01'::timestamp + random() * interval '40 days' FROM generate_series(1, 3000) id WHERE random() < 0.3
			ON CONFLICT (id) DO UPDATE SET v = excluded.v, born = excluded.born, c = excluded.c");
		for my $name (qw(busy busy_log))
		{
			sql($dst, "SELECT incsync_start('$name'); SELECT pg_sleep(@{[ 0.03 + rand 0.08 ]});
				SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE backend_type = 'incsync worker'");
		}
	}
	sql($dst, "SELECT incsync_run_all('busy*', true)") for 1 .. 2;
	same_as_source($source, 'busy',     "$folder/a", 'id, v', 'partitions equal the source');
	same_as_source($source, 'busy_log', "$folder/b", 'c, v',  'added files have each row once');
	is(scalar(() = files_in($folder)), sql($dst, "SELECT count(*) FROM incsync.files WHERE stream LIKE 'busy%' AND written_at IS NOT NULL"), 'no file is left over');
	note sql($dst, "SELECT status, count(*) FROM incsync.runs WHERE stream LIKE 'busy%' GROUP BY 1");
};

subtest 'what a pass over all rows does not write' => sub {
	my ($src, $from) = ($dst, 'NULL');
	sql($src, 'DROP SCHEMA IF EXISTS src CASCADE; CREATE SCHEMA src');
	three_months($src);
	my $folder = export($from, $MONTHS);
	run_stream($dst, 't');
	sql($src, "DELETE FROM src.t WHERE c < '2024-02-01'; SELECT incsync_alter_stream('t', '{\"exclude_columns\": \"v\"}')");
	like(run_stream($dst, 't'), qr/WARNING.*keep their old rows, columns and format.*c_month=01/, 'an emptied partition is named');

	sql($dst, "SELECT incsync_alter_stream('t', '{\"destination\": \"file://$folder/{part_year}\", \"adopt_files\": true}')");
	like(run_stream($dst, 't'), qr/WARNING.*files outside its partitions stay/, 'so are the files of another layout');
	is(verify($dst, 't'), '0|0|3|0', 'which verify counts');
	sql($dst, "SELECT incsync_run('t', overwrite => true)");
	is_deeply([ files_in($folder) ], ['c_year=2024/data_0.parquet'], 'and an overwrite removes');
	like((try_sql($dst, "SELECT incsync_create_stream('inner', NULL, 'src.t', 'file://$folder/inner', 'c')"))[1], qr/above or below it/, 'so no stream may write there');

	sql($src, 'ALTER TABLE src.t RENAME born TO _born');
	$folder = export($from, '{part_year}', '"partition_column": "_born"');
	run_stream($dst, 't');
	is(python('import sys, pyarrow.dataset as d; print(d.dataset(sys.argv[1], partitioning="hive").count_rows())', $folder), 590, 'no partition is hidden from readers');

	$folder = export($from, '*.csv');
	sql($dst, "SELECT incsync_run('t'); SELECT incsync_alter_stream('t', '{\"delimiter\": \";\"}'); SELECT incsync_run('t')");
	is_deeply([ map { substr slurp_file("$folder/$_"), 0, 3 } files_in($folder) ], ['id;'], 'another delimiter replaces added files');
	append_to_file("$folder/other.csv", 'x');
	is(verify($dst, 't'), '0|0|1|0', 'among which verify sees a stranger');
};

done_testing();
