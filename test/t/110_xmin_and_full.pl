# Streams without a cursor column.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($source, $dst) = start_pair();
my $table   = "CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t SELECT n, 'old' FROM generate_series(1, 20) n";
my $by_xmin = q{cursor_column => 'xmin', options => '{"chunk_rows": 3}'};

with_sources 'xmin' => sub {
	my ($src, $from) = @_;
	sql($src, $table);
	create_stream($dst, $from, 't', $by_xmin);
	is(run_counts($dst, 't'), '20|20|0|0', 'first copy');
	is(run_counts($dst, 't'), '0|0|0|0',   'nothing is read twice');

	for my $between ('VACUUM FREEZE src.t', 'VACUUM FULL src.t', 'CLUSTER src.t USING t_pkey')
	{
		sql($src, "UPDATE src.t SET v = '$between' WHERE id % 4 = 0; $between");
		is(run_counts($dst, 't'), '5|0|5|0', "$between hides no change");
		sql($src, "UPDATE src.t SET v = 'midway' WHERE id % 4 = 0");
		run_stream($dst, 't', '"max_run_rows": 3');
		sql($src, $between);
		is(run_counts($dst, 't'), '2|0|2|0', 'nor in the middle of a pass');
	}

	my $session = begin_session($src, "UPDATE src.t SET v = 'top' WHERE id = 1; SAVEPOINT a; UPDATE src.t SET v = 'sub' WHERE id = 2; RELEASE a");
	for my $id (3, 4)
	{
		sql($src, "UPDATE src.t SET v = 'passing' WHERE id = $id");
		is(run_counts($dst, 't'), '1|0|1|0', 'an open transaction causes no re-read');
	}
	$session->();
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'its rows arrive, those of a savepoint too');
	is(sql($dst, "SELECT gapless FROM incsync.status"), 't', 'as the status promises');
};

subtest 'xmin in the writing transaction' => sub {
	is(sql($dst, "BEGIN; UPDATE src.t SET v = 'a' WHERE id = 1; SELECT rows_updated FROM incsync_run('t');
		SAVEPOINT s; UPDATE src.t SET v = 'b' WHERE id = 2; SELECT rows_updated FROM incsync_run('t');
		RELEASE s; UPDATE src.t SET v = 'c' WHERE id = 3; COMMIT; SELECT rows_updated FROM incsync_run('t')"), "1\n1\n1", 'sees each change');
};

subtest 'xmin across a wraparound' => sub {
	my $old = start_node('wrapping');
	sql($old, "CREATE SCHEMA src; $table; VACUUM FREEZE");
	$old->stop;
	command_ok([ qw(pg_resetwal -x 4294967290 -u 4294967000), $old->data_dir ], 'a server is close to it');
	append_to_file($old->data_dir . '/pg_xact/0FFF', "\0" x (256 * 1024));
	$old->start;

	sql($dst, "SELECT incsync_drop_stream('t'); DROP TABLE dst.t; SELECT incsync_create_source('wrapping', \$\$@{[ $old->connstr('postgres') ]}\$\$)");
	create_stream($dst, "'wrapping'", 't', $by_xmin);
	run_stream($dst, 't');
	my $session = begin_session($old, "UPDATE src.t SET v = 'straddles' WHERE id = 20");
	for my $round (1 .. 3)
	{
		sql($old, join '', map { "UPDATE src.t SET v = 'round $round' WHERE id = $_;\n" } 1 .. 4);
		is(run_counts($dst, 't'), '4|0|4|0', 'only the changes are read');
	}
	$session->();
	run_stream($dst, 't');
	is(sql($dst, 'SELECT checkpoint::bigint > 2 ^ 32 FROM incsync.status'), 't', 'the checkpoint has passed it');
	same_rows($old, 'src.t', $dst, 'dst.t', 'with no change missed');
};

with_sources 'xmin is refused' => sub {
	my ($src, $from) = @_;
	sql($src, "$table; CREATE VIEW src.v AS TABLE src.t");
	like((try_sql($dst, "SELECT incsync_create_stream('v', $from, 'src.v', 'dst.v', 'xmin', 'id')"))[1], qr/cannot read xmin.*mode full/s, 'for a view');
	like((try_sql($dst, "SELECT incsync_create_stream('t', $from, 'src.t', 'dst.t', 'XMIN', lookback => 5)"))[1], qr/lookback does not apply/, 'with a lookback');
	create_stream($dst, $from, 't', $by_xmin);
	like((try_sql($dst, "SELECT incsync_reset('t', 5)"))[1], qr/no cursor column/, 'as a value to reset to');
};

with_sources 'mode full' => sub {
	my ($src, $from) = @_;
	sql($src, $table);
	create_stream($dst, $from, 't', q{mode => 'Full', options => '{"chunk_rows": 7}'});
	is(run_counts($dst, 't'), '20|20|0|0', 'first copy');
	my $untouched = sql($dst, 'SELECT xmin, xmax FROM dst.t WHERE id = 3');
	sql($src, "UPDATE src.t SET v = NULL WHERE id = 1; DELETE FROM src.t WHERE id = 2; INSERT INTO src.t VALUES (0, 'new')");
	is(sql($dst, "SELECT rows_read, rows_inserted, rows_updated, rows_deleted FROM incsync_run('t')"), '20|1|1|1', 'reads all, and deletes by default');
	is(sql($dst, 'SELECT xmin, xmax FROM dst.t WHERE id = 3'), $untouched, 'writes only the differences');
	same_rows($src, 'src.t', $dst, 'dst.t', 'and equals the source');
	is(sql($dst, 'SELECT state, checkpoint, gapless FROM incsync.status'), 'ok||t', 'with no checkpoint');
	like(sql($dst, "SELECT incsync_explain('t'); SELECT count(*) FROM incsync_preview('t'); SELECT bool_and(ok) FROM incsync_validate('t')"),
		qr/Range: all rows.*Deletes: hard.*\n10\nt$/s, 'it can be explained, previewed and validated');
};

with_sources 'mode full on a view with repeated keys' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE VIEW src.t (id, c, v) AS VALUES (1, 3, 'last'), (1, 1, 'first'), (2, NULL, 'no cursor')");
	create_stream($dst, $from, 't', "cursor_column => 'c', upsert_key => 'id', mode => 'full'");
	run_stream($dst, 't');
	is(rows_of($dst, 'dst.t'), qq{(1,3,last)\n(2,,"no cursor")}, 'keeps the highest cursor, and skips no row');
};

done_testing();
