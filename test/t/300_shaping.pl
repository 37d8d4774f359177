# Queries, selections, transforms and tags, where that takes a second server or session.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($source, $dst) = start_pair();

with_sources 'a query over one table catches late commits', sub {
	my ($src, $from) = @_;
	my %queries = (
		wrapped => "query => 'SELECT id, upper(note) AS note, c FROM src.t'",
		ranged  => "query => 'SELECT id, upper(note) AS note, c FROM src.t WHERE {incremental_where_cond}'",
		valued  => "query => 'SELECT id, upper(note) AS note, c FROM src.t WHERE c >= {incremental_value} OR {incremental_value} IS NULL'",
		by_xmin => "query => 'SELECT id, upper(note) AS note, c FROM src.t', cursor_column => 'xmin'",
		keyless => "query => 'SELECT id, upper(note) AS note, c FROM src.t GROUP BY 1', options => '{\"write_mode\": \"append\"}'",
		changes => "source_table => 'src.t', transform => 'SELECT id, upper(note) AS note, c FROM source', options => '{\"write_mode\": \"append\"}'");
	my @names = sort keys %queries;
	sql($src, "CREATE TABLE src.t (id serial PRIMARY KEY, note text, c bigserial); INSERT INTO src.t (note) VALUES ('first')");
	sql($dst, "SELECT incsync_create_stream('$_', $from, destination => 'dst.$_', $queries{$_}" . ($_ eq 'by_xmin' ? ')' : ", cursor_column => 'c')")) for @names;
	sql($dst, 'SELECT incsync_run_all(raise_on_error => true)');

	my $commit = begin_session($src, "INSERT INTO src.t (note) VALUES ('late')");
	for my $note (qw(second third))
	{
		sql($src, "INSERT INTO src.t (note) VALUES ('$note')");
		sql($dst, 'SELECT incsync_run_all(raise_on_error => true)');
	}
	$commit->();
	sql($dst, 'SELECT incsync_run_all(raise_on_error => true)') for 1 .. 2;
	same_rows($src, '(SELECT id, upper(note) FROM src.t)', $dst, "(SELECT id, note FROM dst.$_)", "$_ has each row once") for @names;
	is(sql($dst, "SELECT string_agg(stream, ' ' ORDER BY stream) FROM incsync.status WHERE gapless"), 'by_xmin changes ranged wrapped', 'and says where that is sure');
};

with_sources 'a stream without a key resumes, and appends nothing twice', sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (v int, c int); INSERT INTO src.t SELECT i % 2, i / 4 FROM generate_series(1, 40) i');
	create_stream($dst, $from, 't', "lookback => 5, options => '{\"write_mode\": \"append\", \"chunk_rows\": 3}'");
	sql($dst, 'ALTER TABLE dst.t ADD CONSTRAINT stop CHECK (c <> 7)');
	run_fails($dst, 't', 'check constraint', 'the first copy fails halfway');
	sql($dst, 'ALTER TABLE dst.t DROP CONSTRAINT stop');
	run_stream($dst, 't');

	my %interruptions = (
		'nothing'           => 'SELECT',
		'a reset'           => "SELECT incsync_reset('t')",
		'a reset to before' => "SELECT incsync_reset('t', 2)",
		'a backfill'        => "SELECT incsync_backfill('t', 8, NULL)",
		'a repair'          => "SELECT incsync_verify('t', true)",
		'a longer lookback' => "SELECT incsync_run('t', options => '{\"lookback\": 8}')");
	for my $name (sort keys %interruptions)
	{
		sql($src, 'INSERT INTO src.t SELECT 1, c FROM generate_series(6, 10) c');
		run_stream($dst, 't', '"max_run_rows": 4');
		sql($dst, $interruptions{$name});
		run_stream($dst, 't') for 1 .. 2;
		same_rows($src, 'src.t', $dst, '(SELECT v, c FROM dst.t)', "after $name in the middle of a pass");
	}

	sql($src, 'CREATE TABLE src.gone AS SELECT * FROM src.t WHERE c < 9; DELETE FROM src.t WHERE c < 9');
	run_stream($dst, 't');
	same_rows($src, '(TABLE src.t UNION ALL TABLE src.gone)', $dst, '(SELECT v, c FROM dst.t)', 'rows that the source purges stay');
	is(sql($dst, 'SELECT sum(length(hashes)) / 8 FROM incsync.ledgers'), sql($src, 'SELECT count(*) FROM src.t'), 'the ledger has only what is read again');
};

with_sources 'backfill', sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, v int, c timestamptz);
		INSERT INTO src.t SELECT i, 0, '2024-03-01 00:00Z'::timestamptz + i * interval '1 hour' FROM generate_series(0, 99) i");
	create_stream($dst, $from, 't', "options => '{\"chunk_rows\": 5, \"max_run_rows\": 1000}'");
	run_stream($dst, 't');
	sql($dst, "SELECT incsync_alter_stream('t', '{\"max_run_rows\": 7}')");
	my $state = sql($dst, 'TABLE incsync.checkpoints');
	sql($src, "UPDATE src.t SET v = 1; INSERT INTO src.t VALUES (100, 1, '2024-04-01')");

	is(sql($dst, "SET timezone = 'Asia/Tokyo'; SET datestyle = 'SQL, DMY';
		SELECT rows_read, rows_updated FROM incsync_backfill('t', '02/03/2024', '03/03/2024')"), '24|24', 'reads the range');
	is(sql($dst, 'SELECT min(id), max(id) FROM dst.t WHERE v = 1'), '15|38', "half-open, in the caller's time zone");
	is(sql($dst, "BEGIN; SELECT rows_inserted FROM incsync_backfill('t', date '2024-03-20', NULL); ROLLBACK"), 1, 'also past the checkpoint');
	is(sql($dst, "SELECT rows_read FROM incsync_backfill('t', '2024-03-02', '2024-03-02')"), 0, 'a range may be empty');
	like((try_sql($dst, "SELECT incsync_backfill('t', '2024-03-02', '2024-03-01')"))[1], qr/from_value .* is above to_value/, 'but not reversed');
	like((try_sql($dst, "SELECT incsync_backfill('t', 'soon', NULL)"))[1], qr/invalid input syntax/, 'and its values must be valid');
	is(sql($dst, 'TABLE incsync.checkpoints'), $state, 'the checkpoint and the health are as they were');
	is(sql($dst, "SELECT count(*) FROM incsync.runs WHERE is_backfill"), 4, 'each has a record');

	for my $type (qw(date timestamp))
	{
		sql($src, "CREATE TABLE src.by_$type (id int PRIMARY KEY, c $type); INSERT INTO src.by_$type VALUES (1, '2024-03-02 01:00')");
		create_stream($dst, $from, "by_$type");
		is(sql($dst, "SET timezone = 'America/New_York';
			SELECT rows_read FROM incsync_backfill('by_$type', timestamptz '2024-03-01 19:30', timestamptz '2024-03-01 20:30')"), 1, "instants are in the writers' zone for a $type");
	}

	sql($src, 'CREATE TABLE src.edits AS SELECT * FROM (VALUES (1, 10, 1), (2, 20, 2), (1, 11, 5)) t (id, v, c)');
	create_stream($dst, $from, 'edits', "upsert_key => 'id'");
	run_stream($dst, 'edits');
	is(sql($dst, "SELECT rows_read, rows_updated FROM incsync_backfill('edits', 1, 3)"), '1|0', 'an old row does not replace a newer one of its key');
};

subtest 'a backfill goes on after a lost connection' => sub {
	sql($source, 'CREATE TABLE numbers AS SELECT i AS id, i AS c FROM generate_series(1, 20) i; ALTER TABLE numbers ADD PRIMARY KEY (id)');
	sql($dst, "SELECT incsync_create_stream('numbers', 'remote', 'numbers', cursor_column => 'c', options => '{\"chunk_rows\": 5}')");
	my ($reached, $open) = gate_on_table($dst, 'numbers', 'NEW.id = 8');
	my $finish = start_in_background($dst, "SELECT rows_read, rows_inserted, checkpoint FROM incsync_backfill('numbers', 1, 19)");
	$reached->();
	sql($source, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'incsync'");
	$open->();
	my ($out, $err) = $finish->();
	like($err, qr/retry 1 of 3/, 'it retries');
	is($out, '18|18|', 'and reads each row once');
};

subtest 'excluded data never leaves the source' => sub {
	sql($source, "CREATE ROLE narrow LOGIN; CREATE TYPE mood AS ENUM ('calm', 'cross');
		CREATE TABLE staff (id int PRIMARY KEY, salary int, team text, feels mood, c int);
		INSERT INTO staff VALUES (1, 9, 'red', 'calm', 1), (2, 9, 'blue', 'cross', 2), (3, 9, 'red', 'cross', 3);
		GRANT SELECT (id, team, feels, c) ON staff TO narrow");
	sql($dst, "SELECT incsync_create_source('narrow', \$\$@{[ $source->connstr('postgres') ]} user=narrow\$\$);
		SELECT incsync_create_stream('staff', 'narrow', 'staff', cursor_column => 'c', transform => 'SELECT id, upper(feels) AS feels FROM source',
			options => jsonb_build_object('exclude_columns', 'salary, team', 'where', 'team = ''red''', 'deletes', 'hard'))");
	is(run_counts($dst, 'staff'), '2|2|0|0', 'a role that may not read the column can run the stream, and gets no other row');
	is(rows_of($dst, 'staff'), "(1,CALM)\n(3,CROSS)", 'a type that only the source has reaches the transform as text');
	is(verify($dst, 'staff', 1), '0|0|0|0', 'and verify it');
};

subtest 'streams with tags do not wait for each other' => sub {
	sql($source, 'CREATE TABLE shard AS SELECT i AS id, i AS c FROM generate_series(1, 10) i; ALTER TABLE shard ADD PRIMARY KEY (id)');
	for my $mode (qw(merge append scd2))
	{
		sql($dst, "SELECT incsync_create_stream('${mode}_$_', 'remote', 'shard', 'all_$mode', 'c',
			options => '{\"source_tag\": \"$_\", \"write_mode\": \"$mode\", \"deletes\": \"hard\"}')") for qw(eu us);
		my $commit = begin_session($dst, "SET client_min_messages = warning; SELECT incsync_run('${mode}_eu', true)");
		is(sql($dst, "SET lock_timeout = '10s'; SELECT rows_inserted FROM incsync_run('${mode}_us', true)"), 10, "$mode: one runs while the other has not committed");
		$commit->();
		is(sql($dst, "SELECT count(*) FROM all_$mode"), 20, 'and equal ids do not collide');
	}
};

subtest "a transform has its owner's rights" => sub {
	sql($dst, "CREATE ROLE author LOGIN; GRANT USAGE ON SCHEMA incsync TO author; CREATE SCHEMA AUTHORIZATION author;
		CREATE TABLE vault AS SELECT 'gold' AS treasure");
	sql($dst, "CREATE TABLE mine (id int PRIMARY KEY, c int); INSERT INTO mine VALUES (1, 1);
		SELECT incsync_create_stream('own', NULL, 'mine', cursor_column => 'c', transform => 'SELECT id, current_user::text AS who FROM source');
		SELECT incsync_draft_transform('own', 'SELECT id, treasure AS who FROM source, public.vault')", user => 'author');
	like((try_sql($dst, $_))[1], qr/permission denied for table vault/, "also if a superuser calls: $_")
	  for "SELECT incsync_preview('own', draft => true)", "SELECT incsync_publish_transform('own')";
	is(sql($dst, "BEGIN; SELECT FROM incsync_run('own'); SELECT who FROM author.own; COMMIT"), 'author', 'or runs it in a transaction');
	is(sql($dst, 'SELECT DISTINCT stream FROM incsync.transforms', user => 'author'), 'own', "a role sees no other's transforms");
	like((try_sql($dst, "SELECT incsync_draft_transform('staff', 'TABLE source')", user => 'author'))[1], qr/must be owner/, 'and cannot change them');
};

subtest 'transforms and ledgers survive a dump' => sub {
	sql($source, 'CREATE TABLE hits AS SELECT 1 AS v, 1 AS c FROM generate_series(1, 2)');
	sql($dst, "SELECT incsync_create_stream('hits', 'remote', 'hits', cursor_column => 'c', transform => 'SELECT -v AS v FROM source',
		options => '{\"write_mode\": \"append\"}'); SELECT incsync_run('hits'); CREATE DATABASE restored");
	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
	$dst->command_ok([ 'pg_dump', '-Fc', '-f', $dump, 'postgres' ], 'dump');
	$dst->command_ok([ 'pg_restore', '-e', '-d', 'restored', $dump ], 'restore');
	sql($source, 'INSERT INTO hits VALUES (1, 1)');
	is(sql($dst, "SELECT rows_inserted FROM incsync_run('hits'); SELECT sum(v) FROM hits", database => 'restored'), "1\n-3", 'the copy goes on where the original was');
};

done_testing();
