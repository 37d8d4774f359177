# Option on_error: rows that cannot be written are set aside, and come back.
use strict;
use warnings;

use IncsyncTest qw(sql try_sql run_stream rows_of);
use ModeTest    qw(:all);
use Test::More;

my ($source, $destination) = start_mode_pair('max_worker_processes = 12');
my $quarantine = '"on_error": "quarantine"';

sub rejected
{
	my ($columns) = @_;
	return sql($destination, "SELECT string_agg(concat_ws(':', @{[ $columns // qq(key->>'id') ]}), ' ' ORDER BY stream, key, data) FROM incsync.rejected");
}

sub retry
{
	my ($stream) = @_;
	return sql($destination, "SELECT status FROM incsync_retry('$stream')");
}

sub make_table
{
	my ($columns, $stored_columns, $rows) = @_;
	sql($source,      "CREATE TABLE src.t (id int PRIMARY KEY, $columns, c bigint); @{[ stamp('src.t') ]} INSERT INTO src.t $rows");
	sql($destination, "CREATE TABLE dst.t (id int PRIMARY KEY, $stored_columns, c bigint)");
}

with_modes('rows that fail for their own values', sub {
	make_table('n int, word text', 'n int CONSTRAINT small CHECK (n < 1000), word varchar(4)', "SELECT n, n, 'ever' FROM generate_series(1, 200) n");
	sql($source, "UPDATE src.t SET n = 5000 WHERE id IN (7, 8); UPDATE src.t SET word = 'never' WHERE id = 150");
	add_stream('t', qq($quarantine, "deletes": "hard", "chunk_rows": 60));
	like(run_stream($destination, 't'), qr/WARNING: .* 3 rows are rejected.*incsync_retry\('t'\)/s, 'the run warns');
	is(rejected("key, error_code, data->>'n'"), '{"id": 7}:23514:5000 {"id": 8}:23514:5000 {"id": 150}:22001:150', 'of exactly those');
	is(sql($destination, 'SELECT count(*) FROM dst.t'), 197, 'the others have arrived');
	like(sql($destination, "SELECT rejected_rows, reason FROM incsync.status"), qr/^3\|.*3 of its rows are rejected/, 'the status shows them');
	like(sql($destination, "SELECT missing, extra, different, sample_keys FROM incsync_verify('t', true)"), qr/^3\|0\|0\|.*rejected \(id\)=\(7\)/, 'and so does a repair');
	like(sql($destination, "SELECT string_agg(detail, '') FROM incsync_cutover('t', true) WHERE NOT ok"), qr/3 rows are rejected/, 'a cut-over refuses');

	sql($source, "UPDATE src.t SET n = 7 WHERE id = 7; DELETE FROM src.t WHERE id = 150; UPDATE src.t SET n = 6000 WHERE id = 20; UPDATE src.t SET n = 22 WHERE id = 21");
	run_stream($destination, 't');
	is(rejected(), '8 20', 'a newer version and a delete clear their entries');
	is(sql($destination, 'SELECT array_agg(n ORDER BY id) FROM dst.t WHERE id IN (7, 20, 21)'), '{7,20,22}', 'and a rejected change leaves the old version');
	is(retry('t') . rejected(), 'succeeded8 20', 'a retry keeps what still fails');

	sql($destination, 'ALTER TABLE dst.t DROP CONSTRAINT small');
	sql($source,      'UPDATE src.t SET n = 7000 WHERE id = 20');
	retry('t');
	is(rejected(), '', 'and clears the rest');
	is(rows_of($destination, '(SELECT id, n FROM dst.t)'), rows_of($source, '(SELECT id, n FROM src.t)'), 'with the rows as they are now');
});

with_modes('rejected rows are no sign of a loss', 'cursor', sub {
	make_table('n int', 'n int CHECK (n > 0)', 'SELECT n, n - 1 FROM generate_series(1, 9) n');
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	sql($source, 'UPDATE src.t SET n = -1 WHERE id = 2; INSERT INTO src.t VALUES (10, 1), (11, 1)');
	run_stream($destination, 't') for 1, 2;

	sql($destination, 'VACUUM FULL dst.t');
	unlike(run_stream($destination, 't'), qr/read again/, 'when the copy is rewritten');
	sql($source, 'VACUUM FULL src.t');
	unlike(run_stream($destination, 't'), qr/read again/, 'or the source');

	my $lose_newest_row = sub { sql($source, 'DELETE FROM src.t WHERE c = (SELECT max(c) FROM src.t)'); $source->restart };
	$lose_newest_row->();
	is(run_error('t'), '',    'nor of a restore, after a restart');
	is(rejected(),     '1 2', 'they stay rejected');

	sql($source, 'ALTER TABLE src.t DISABLE TRIGGER stamp; UPDATE src.t SET n = 33 WHERE id = 3');
	$lose_newest_row->();
	like(run_error('t'), qr/lacks 0 and has 1 with other values/, 'and they hide no row that does differ');
});

with_modes('conflicts', 'cursor', 'log', sub {
	make_table('u int, p int', 'u int UNIQUE, p int', 'SELECT n, n, 1 FROM generate_series(1, 30) n');
	sql($destination, 'CREATE TABLE dst.parents (p int PRIMARY KEY); INSERT INTO dst.parents VALUES (1); ALTER TABLE dst.t ADD FOREIGN KEY (p) REFERENCES dst.parents DEFERRABLE INITIALLY DEFERRED');
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	sql($source, 'UPDATE src.t SET u = 3 - u WHERE id < 3; UPDATE src.t SET u = 9 WHERE id = 10; UPDATE src.t SET u = u + 1 WHERE id > 20');
	run_stream($destination, 't');
	is(rejected("key->>'id', error_code"), '10:23505', 'rows that only trade or shift their values are not rejected');
	sql($source, 'UPDATE src.t SET p = 2 WHERE id = 15; UPDATE src.t SET u = 10 WHERE id = 10');
	run_stream($destination, 't');
	is(rejected("key->>'id', error_code"), '15:23503', 'a deferred key names its row too');
	sql($destination, 'INSERT INTO dst.parents VALUES (2)');
	retry('t');
	is_synced('t', 'after a retry');
});

with_modes_here('limits, and faults that are no row\'s', 'cursor', sub {
	make_table('n int', 'n int CHECK (n > 0)', 'SELECT n, n - 5 FROM generate_series(1, 20) n');
	add_stream('t', qq($quarantine, "max_rejected": 4));
	like(run_error('t'), qr/more than 4 rejected rows.*violates check constraint.*max_rejected/s, 'past the limit the run fails');
	is(rejected() . sql($destination, 'SELECT count(*) FROM dst.t'), '0', 'and has passed nothing');
	run_stream($destination, 't', '"max_rejected": 5');
	is(sql($destination, 'SELECT rows_read, rows_inserted, rows_unchanged, rows_rejected FROM incsync.runs ORDER BY run_id DESC LIMIT 1'), '20|15|0|5', 'the record counts them');

	sql($destination, "CREATE FUNCTION dst.full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'; CREATE TRIGGER f BEFORE INSERT ON dst.t FOR EACH ROW EXECUTE FUNCTION dst.full_disk()");
	sql($source,      'INSERT INTO src.t VALUES (21, 1)');
	like(run_error('t'), qr/disk_full/, 'a full disk fails the run');
	sql($destination, qq(DROP TRIGGER f ON dst.t; SELECT incsync_alter_stream('t', '{"on_error": "fail"}')));
	sql($source,      'UPDATE src.t SET n = 1 WHERE id = 1');
	run_stream($destination, 't');
	is(rejected(), '2 3 4 5', 'without the option, entries are still cleared');
	sql($source, 'UPDATE src.t SET n = 0 WHERE id = 21');
	like(run_error('t'), qr/violates check constraint/, 'but none is added');

	sql($destination, 'CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
	is(sql($destination, 'DELETE FROM incsync.rejected; SELECT count(*), (SELECT rejected_rows FROM incsync.status) FROM incsync.rejected', user => 'watcher'), '0|4', 'a monitor sees only their number');
	sql($destination, "DELETE FROM incsync.rejected WHERE key->>'id' = '2'");
	is(rejected(), '3 4 5', 'the owner can give one up');
	like((try_sql($destination, "SELECT incsync_create_stream('f', 'remote', 'src.t', 'file:///tmp/never', 'c', options => '{$quarantine}')"))[1], qr/cannot have on_error quarantine with destination/, 'files are refused');
});

with_modes_here('few tries for few rows', 'cursor', sub {
	make_table('n int', 'n int CHECK (n > 0)', 'SELECT n, n % 9000 FROM generate_series(1, 30000) n');
	sql($destination, "CREATE SEQUENCE dst.tries; CREATE FUNCTION dst.try() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''dst.tries''); RETURN NULL; END'; CREATE TRIGGER t BEFORE INSERT ON dst.t EXECUTE FUNCTION dst.try()");
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	is(rejected(), '9000 18000 27000', 'the bad rows');
	cmp_ok(sql($destination, 'SELECT last_value FROM dst.tries'), '<', 100, 'are found by halving');
});

with_modes('a parallel first copy', 'cursor', sub {
	make_table('n int', 'n int CHECK (n > 0)', 'SELECT n, n % 1500 FROM generate_series(1, 6000) n');
	add_stream('t', qq($quarantine, "parallel": 3, "chunk_rows": 500));
	like(run_stream($destination, 't'), qr/reading 3 ranges/, 'in ranges');
	is(rejected() . ' ' . sql($destination, 'SELECT count(*) FROM dst.t'), '1500 3000 4500 6000 5996', 'rejects as any other');
});

with_modes('a transform and a history', 'xmin', 'log', sub {
	sql($source, "CREATE TABLE src.t (id int PRIMARY KEY, n int, c bigint); ALTER TABLE src.t REPLICA IDENTITY FULL; INSERT INTO src.t SELECT n, n FROM generate_series(0, 9) n");
	add_stream('t', qq($quarantine, "write_mode": "scd2", "deletes": "hard", "transform": "SELECT id, 100 / n AS part FROM source"));
	run_stream($destination, 't');
	sql($source, 'UPDATE src.t SET n = 0 WHERE id IN (1, 2, 3)');
	run_stream($destination, 't');
	is(rejected("key->>'id', error_code"), '0:22012 1:22012 2:22012 3:22012', 'its errors are the rows\'');
	sql($source, 'UPDATE src.t SET n = 50 WHERE id = 1; DELETE FROM src.t WHERE id = 2; UPDATE src.t SET id = 30 WHERE id = 3');
	run_stream($destination, 't');
	is(rejected(), '0 30', 'an entry follows its row');
	is(sql($destination, "SELECT string_agg(id || ':' || part, ' ' ORDER BY id) FROM dst.t WHERE id < 5 AND _incsync_valid_to IS NULL"), '1:2 4:25', 'and the versions before it end');
});

with_modes('a consistent group', 'cursor', 'log', sub {
	my $tables = 'CREATE TABLE %1$s.parent (id int PRIMARY KEY, n int %2$s, c bigint); CREATE TABLE %1$s.child (id int PRIMARY KEY, parent int REFERENCES %1$s.parent, c bigint);';
	sql($source,      sprintf($tables, 'src', '') . stamp('src.parent', 'src.child') . 'INSERT INTO src.parent VALUES (1, 1); INSERT INTO src.child VALUES (1, 1)');
	sql($destination, sprintf($tables, 'dst', 'CONSTRAINT positive CHECK (n > 0)'));
	add_group(qq($quarantine, "consistent": true));
	run_stream($destination, 'g');
	my $status = "SELECT consistent_at IS NOT NULL, rejected_rows FROM incsync.status WHERE stream = 'g'";
	is(sql($destination, $status), 't|0', 'is consistent');
	sql($source, 'INSERT INTO src.parent VALUES (2, 0), (3, 3); INSERT INTO src.child VALUES (2, 2), (3, 3)');
	run_stream($destination, 'g');
	is(rejected("stream, key->>'id'"), 'g/src.child:2 g/src.parent:2', 'a row is rejected with the one that it refers to');
	is(sql($destination, $status),     'f|2',                          'and the group claims nothing meanwhile');
	sql($destination, 'ALTER TABLE dst.parent DROP CONSTRAINT positive');
	retry('g');
	is(sql($destination, $status), 't|0', 'until a retry');
	is_synced('parent child', 'which');
});

with_modes('rows without a key', 'cursor', 'full', sub {
	my ($mode) = @_;
	sql($source, "CREATE TABLE src.t (n int, c bigint); INSERT INTO src.t VALUES (1, 1), (1, 1), (0, 2), (0, 2), (2, 3)");
	add_stream('t', $mode eq 'full' ? qq($quarantine, "copy_schema": "all") : qq($quarantine, "write_mode": "append"));
	sql($destination, 'ALTER TABLE dst.t ADD CONSTRAINT positive CHECK (n > 0)');
	run_stream($destination, 't');
	sql($source, 'INSERT INTO src.t VALUES (-1, 4), (5, 5)');
	run_stream($destination, 't');
	is(rejected('key, data'), '{"c": 2, "n": 0} {"c": 4, "n": -1}', 'are known by their values');
	sql($destination, 'ALTER TABLE dst.t DROP CONSTRAINT positive');
	retry('t');
	is(rejected() . sql($destination, 'SELECT array_agg(n ORDER BY n) FROM dst.t'), '{-1,0,0,1,1,2,5}', 'and come as often as the source has them');
});

subtest 'text that the destination cannot hold' => sub {
	sql($destination, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
	sql($source,      "DROP TABLE IF EXISTS src.t; CREATE TABLE src.t (id int PRIMARY KEY, word text); INSERT INTO src.t VALUES (1, U&'caf\\00E9'), (2, U&'\\20AC')");
	my $in_latin = sub { sql($destination, $_[0], database => 'latin') };
	$in_latin->("CREATE EXTENSION incsync; SELECT incsync_create_source('remote', 'host=@{[ $source->host ]} port=@{[ $source->port ]} dbname=postgres')");
	$in_latin->("SELECT incsync_create_stream('t', 'remote', 'src.t', mode => 'log', options => '{$quarantine}')");
	$in_latin->("SELECT incsync_run('t')");
	sql($source, "INSERT INTO src.t VALUES (3, U&'\\4E2D'), (4, U&'na\\00EFve')");
	$in_latin->("SELECT incsync_run('t')");
	is($in_latin->("SELECT string_agg(data || ' ' || error_code, ' ' ORDER BY key) FROM (SELECT key, data::text, error_code FROM incsync.rejected) r"), '{"id": 2} 22P05 {"id": 3} 22P05', 'is rejected, in a copy and from the log');
	is($in_latin->("SELECT string_agg(encode(convert_to(word, 'UTF8'), 'hex'), ' ' ORDER BY id) FROM t"), '636166c3a9 6e61c3af7665', 'and the rest is converted');
	$in_latin->("SELECT incsync_drop_stream('t')");
};

with_modes('a bad row without an entry', 'cursor', sub {
	make_table('word text', 'word varchar(4)', "SELECT n, CASE n WHEN 2 THEN 'never' END FROM generate_series(1, 5) n");
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	sql($destination, 'DROP ROLE IF EXISTS watcher; CREATE ROLE watcher IN ROLE pg_monitor; SET ROLE watcher; DELETE FROM incsync.rejected');
	is(rejected(), 2, 'only the owner can give up on it');
	sql($destination, 'DELETE FROM incsync.rejected');
	is(sql($destination, "SELECT missing, repaired FROM incsync_verify('t', true)"), '1|0', 'is still missing');
});

with_modes('a filter that fails', 'cursor', 'full', sub {
	make_table('word text', 'n int', "SELECT n, n FROM generate_series(1, 5) n");
	add_stream('t', qq($quarantine, "deletes": "hard", "transform": "SELECT id, word::int AS n FROM source WHERE word::int > 0"));
	run_stream($destination, 't');
	sql($source, "UPDATE src.t SET word = 'x' WHERE id = 2; DELETE FROM src.t WHERE id = 3");
	run_stream($destination, 't');
	is(sql($destination, 'SELECT array_agg(n ORDER BY id) FROM dst.t'), '{1,2,4,5}', 'does not make the row count as deleted');
});

with_modes_here('a key that the transform computes', 'cursor', 'xmin', 'log', sub {
	sql($source, "CREATE TABLE src.t (id int PRIMARY KEY, mail text, n int, c bigint); ALTER TABLE src.t REPLICA IDENTITY FULL; @{[ stamp('src.t') ]} INSERT INTO src.t VALUES (1, 'A', -1)");
	sql($destination, 'CREATE TABLE dst.t (k text PRIMARY KEY, n int CONSTRAINT positive CHECK (n > 0))');
	add_stream('t', qq($quarantine, "upsert_key": "k", "transform": "SELECT lower(mail) AS k, n FROM source"));
	run_stream($destination, 't');
	sql($source, "INSERT INTO src.t VALUES (2, 'a', 2)");
	run_stream($destination, 't');
	sql($destination, "ALTER TABLE dst.t DROP CONSTRAINT positive; SELECT incsync_retry('t')");
	is(sql($destination, 'TABLE dst.t'), 'a|2', 'keeps its newer row after a retry');
});

with_modes_here('a row that was given up on', 'log', sub {
	make_table('n int, big text', 'n int CHECK (n > 0), big text', 'VALUES (1, 1)');
	sql($source, "ALTER TABLE src.t ALTER big SET STORAGE EXTERNAL; UPDATE src.t SET big = repeat('A', 9000)");
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	for my $change ("n = -1, big = repeat('B', 9000)", 'n = 5')
	{
		sql($destination, 'DELETE FROM incsync.rejected');
		sql($source,      "UPDATE src.t SET $change");
		run_stream($destination, 't');
	}
	is_synced('t', 'does not lend its stale values to the next version');
});

with_modes_here('rows without a key, and a new column', 'cursor', sub {
	sql($source,      'CREATE TABLE src.t (n int, c bigint); INSERT INTO src.t VALUES (-1, 1), (2, 2)');
	sql($destination, 'CREATE TABLE dst.t (n int CONSTRAINT positive CHECK (n > 0), c bigint)');
	add_stream('t', qq($quarantine, "write_mode": "append"));
	run_stream($destination, 't');
	sql($source,      'ALTER TABLE src.t ADD x int');
	sql($destination, "ALTER TABLE dst.t DROP CONSTRAINT positive; SELECT incsync_retry('t')");
	is(sql($destination, 'SELECT array_agg(n ORDER BY n), (SELECT count(*) FROM incsync.rejected) FROM dst.t'), '{-1,2}|0', 'can still be retried');
});

with_modes_here('values of each kind', 'cursor', 'log', sub {
	my $columns = 'yes bool, no bool, small float8, odd numeric, doc jsonb, list int[]';
	make_table($columns, "$columns, CHECK (no)", "VALUES (1, true, false, 1e-7, 'NaN', '[1]', '{2}')");
	add_stream('t', $quarantine);
	run_stream($destination, 't');
	is(rejected("data - 'c'"), '{"id": 1, "no": false, "doc": "[1]", "odd": "NaN", "yes": true, "list": "{2}", "small": 0.0000001}', 'are in the entry');
});

done_testing();
