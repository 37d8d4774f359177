# The destination behaves as it would for a plain INSERT, whichever way rows are written.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($source, $dst) = start_pair();
sql($dst, "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'");

# What turns a plain destination, fed by a keyed source, into one for each way of writing.
my %ways = (
	'direct'      => '',
	'triggers'    => 'CREATE TRIGGER pass BEFORE INSERT OR UPDATE ON dst.t FOR EACH ROW EXECUTE FUNCTION pass()',
	'partitioned' => 'CREATE TABLE dst.t0 PARTITION OF dst.t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE dst.t1 PARTITION OF dst.t FOR VALUES WITH (MODULUS 2, REMAINDER 1)');

sub with_each_way
{
	my ($name, $columns, $test) = @_;
	for my $way (sort keys %ways)
	{
		with_sources "$name, $way" => sub {
			my $partitioning = $way eq 'partitioned' ? 'PARTITION BY HASH (id)' : '';
			sql($dst, "CREATE TABLE dst.t ($columns) $partitioning; $ways{$way}");
			$test->(@_);
		};
	}
}

with_each_way 'a CHECK', 'id int PRIMARY KEY, c int, v int CONSTRAINT not_negative CHECK (v >= 0)', sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int, v int);
		INSERT INTO src.t SELECT n, n, CASE n WHEN 550 THEN -1 ELSE 1 END FROM generate_series(1, 1000) n');
	create_stream($dst, $from, 't', q{options => '{"chunk_rows": 100}'});
	run_fails($dst, 't', qr/"not_negative".*@{[ row_named(550) ]}/s, 'the error names the constraint and the key');
	is(sql($dst, 'SELECT state, checkpoint, resume_position, consecutive_failures, (SELECT count(*) FROM dst.t) FROM incsync.status'),
		'failing||500|1|500', 'the saved position covers exactly the written rows');
	is(sql($dst, "SELECT status, error_code, rows_inserted, chunks, error_message ~ 'not_negative.*\\(550\\M' FROM incsync.runs"),
		'failed|23514|500|5|t', 'the failure is recorded');

	sql($src, 'UPDATE src.t SET v = 0 WHERE id = 550');
	is(run_counts($dst, 't'), '500|500|0|0', 'after the fix it goes on');
	is(sql($dst, 'SELECT state, consecutive_failures, last_error FROM incsync.status'), 'ok|0|', 'and is healthy');

	sql($src, 'UPDATE src.t SET c = 2000, v = CASE id WHEN 7 THEN -1 ELSE 2 END WHERE id < 10');
	run_fails($dst, 't', qr/"not_negative".*@{[ row_named(7) ]}/s, 'a merge names them too');
	is(sql($dst, 'SELECT checkpoint FROM incsync.status'), 1000, 'and keeps its checkpoint');
};

with_each_way 'identity, generated and default columns',
  "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, c int, v int, twice int GENERATED ALWAYS AS (v * 2) STORED,
	origin text NOT NULL DEFAULT 'default', serial serial", sub {
	my ($src, $from) = @_;
	sql($dst, 'ALTER TABLE dst.t DROP gone; CREATE INDEX ON dst.t (twice)');
	sql($src, 'CREATE TABLE src.t (id int GENERATED ALWAYS AS IDENTITY (START 100) PRIMARY KEY, c int, v int,
		twice int GENERATED ALWAYS AS (v * 2) STORED); INSERT INTO src.t (c, v) VALUES (1, 1), (1, 2)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($dst, "UPDATE dst.t SET origin = 'edited' WHERE id = 100");
	sql($src, 'UPDATE src.t SET c = 2, v = 5 WHERE id = 100; INSERT INTO src.t (c, v) VALUES (2, NULL)');
	is(run_counts($dst, 't'), '3|1|1|1', 'updates work');
	same_rows($src, 'src.t', $dst, '(SELECT id, c, v, twice FROM dst.t)', 'source ids are kept');
	is(sql($dst, 'SELECT array_agg(origin ORDER BY id), count(DISTINCT serial) FROM dst.t'), '{edited,default,default}|3',
		'other columns get their default, and then keep their value');
	is(sql($dst, 'SET enable_seqscan = off; SELECT id FROM dst.t WHERE twice = 10'), 100, 'indexes follow');
  };

with_each_way 'unchanged rows', 'id int PRIMARY KEY, c int, doc json, n numeric, big text', sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, doc json, n numeric, big text);
		INSERT INTO src.t SELECT n, 1, '{}', 1.0, (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)
		FROM generate_series(1, 4) n");
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	my $versions = 'SELECT ctid, xmin, xmax FROM dst.t WHERE id > 2 ORDER BY id';
	my $before   = sql($dst, $versions);
	sql($src, "UPDATE src.t SET doc = '{ }' WHERE id = 1; UPDATE src.t SET n = 1.00 WHERE id = 2");
	is(run_counts($dst, 't'), '4|0|2|2', 'any difference in the image counts');
	is(sql($dst, $versions), $before, 'the others are neither written nor locked');
	sql($dst, 'VACUUM dst.t');
	same_rows($src, 'src.t', $dst, 'dst.t', 'the copy is right');
};

with_each_way 'a unique value that moves to another row', 'id int PRIMARY KEY, c int, handle text', sub {
	my ($src, $from) = @_;
	sql($dst, 'CREATE UNIQUE INDEX ON dst.' . (sql($dst, "SELECT to_regclass('dst.t0') IS NULL") eq 't' ? 't' : 't0') . ' (handle)');
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, handle text); INSERT INTO src.t VALUES (1, 1, 'a'), (2, 1, 'b')");
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, "UPDATE src.t SET handle = 'z', c = 2 WHERE id = 2; UPDATE src.t SET handle = 'b', c = 3 WHERE id = 1");
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'is given up before it is taken');
};

with_each_way 'new rows in a merge', 'id int PRIMARY KEY, c int, handle text NOT NULL, span int4range, big text', sub {
	my ($src, $from) = @_;
	for my $table (sql($dst, "SELECT to_regclass('dst.t0') IS NULL") eq 't' ? 't' : qw(t0 t1))
	{
		sql($dst, "ALTER TABLE dst.$table ADD UNIQUE (handle), ADD EXCLUDE USING gist (span WITH &&)");
	}
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, handle text, span int4range, big text);
		INSERT INTO src.t VALUES (1, 1, 'a', '[1,5)'), (2, 1, 'b', '[5,9)')");
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, "INSERT INTO src.t SELECT n, 2, CASE n WHEN 12 THEN 'a' ELSE n::text END, CASE n WHEN 13 THEN int4range(6, 7) END,
			(SELECT string_agg(md5(i::text || n), '') FROM generate_series(1, 500) i) FROM generate_series(11, 14) n;
		UPDATE src.t SET c = 3, handle = handle || id, span = NULL WHERE id < 3");
	is(run_counts($dst, 't'), '6|4|2|0', 'may take values that later rows give up');
	sql($dst, 'VACUUM dst.t');
	same_rows($src, 'src.t', $dst, 'dst.t', 'each is there once, with its large value');

	sql($src, "INSERT INTO src.t VALUES (15, 4, 'fine'), (16, 4, NULL)");
	run_fails($dst, 't', qr/not-null.*@{[ row_named(16) ]}/s, 'a constraint names its row');
	sql($src, "UPDATE src.t SET handle = 'x' WHERE id = 16; INSERT INTO src.t VALUES (17, 4, 'x'), (18, 4, 'x')");
	run_fails($dst, 't', qr/duplicate key/, 'a unique value that stays taken is an error');
	is(sql($dst, 'SELECT count(*) FROM dst.t'), 6, 'and nothing of that chunk is written');
};

with_sources 'rows whose keys become one' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (k int PRIMARY KEY, c int); INSERT INTO src.t VALUES (1, 1)");
	sql($dst, 'CREATE TABLE dst.t (k int PRIMARY KEY GENERATED ALWAYS AS (c) STORED, c int)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'INSERT INTO src.t VALUES (2, 5), (3, 5)');
	run_fails($dst, 't', qr/second time/, 'by a generated column are an error');
	sql($src, 'DELETE FROM src.t WHERE k = 3; UPDATE src.t SET c = 5');
	run_fails($dst, 't', qr/second time/, 'also if one of them is stored');
};

with_sources 'a second index on the key, which ignores trailing spaces' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (k text PRIMARY KEY, c int); INSERT INTO src.t VALUES ('z', 1)");
	sql($dst, 'CREATE TABLE dst.t (k text PRIMARY KEY, c int); CREATE UNIQUE INDEX ON dst.t (k bpchar_ops)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, "INSERT INTO src.t VALUES ('a', 2), ('a ', 3)");
	run_fails($dst, 't', qr/second time/, 'does not make one row of two in silence');
	sql($src, "DELETE FROM src.t WHERE k <> 'z'; UPDATE src.t SET c = 2; INSERT INTO src.t VALUES ('z ', 3)");
	run_fails($dst, 't', qr/second time/, 'nor of a changed row and a new one');
};

with_sources 'a CHECK that reads its own table' => sub {
	my ($src, $from) = @_;
	plan skip_all => 'another server loads it with its own COPY' if is_pushing;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t VALUES (1, 1), (2, 1)');
	sql($dst, "CREATE FUNCTION dst.is_free(int) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN NOT EXISTS (SELECT FROM dst.t WHERE c = \$1); END';
		CREATE TABLE dst.t (id int PRIMARY KEY, c int CONSTRAINT free CHECK (dst.is_free(c)))");
	create_stream($dst, $from, 't');
	run_fails($dst, 't', qr/"free".*@{[ row_named(2) ]}/s, 'sees the earlier rows of a first copy');
};

with_sources 'triggers' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t VALUES (1, 1), (2, 1), (3, 1)');
	sql($dst, "CREATE TABLE dst.t (id int PRIMARY KEY, c int); CREATE TABLE dst.audit (entry text);
		CREATE FUNCTION dst.audit() RETURNS trigger LANGUAGE plpgsql AS
			\$\$BEGIN INSERT INTO audit VALUES (TG_OP || NEW.id); RAISE NOTICE 'saw %', NEW.id; RETURN NEW; END\$\$;
		CREATE FUNCTION dst.skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER audit AFTER INSERT OR UPDATE ON dst.t FOR EACH ROW EXECUTE FUNCTION dst.audit();
		CREATE TRIGGER skip BEFORE INSERT ON dst.t FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION dst.skip();
		SET search_path = dst, public; SELECT incsync_create_stream('t', $from, 'src.t', '@{[ is_pushing() ? 'dst.t' : 't' ]}', 'c')");

	# Another server keeps its own search_path, and its notices.
	sql($dst, 'ALTER FUNCTION dst.audit SET search_path = dst') if is_pushing();
	my $notices = is_pushing() ? '' : 'NOTICE: +saw 1.*NOTICE: +saw 3.*';
	like(run_stream($dst, 't'), qr/${notices}3 read, 2 inserted/s, 'their notices reach the caller, and a skipped row is not counted');
	sql($src, 'UPDATE src.t SET c = 2 WHERE id = 3');
	run_stream($dst, 't');
	is(rows_of($dst, 'dst.audit'), "(INSERT1)\n(INSERT3)\n(UPDATE3)", "they fire once for each change, under the stream's search_path");
};

with_sources 'foreign keys' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, boss int, padding text);
		INSERT INTO src.t SELECT n, 1, 2000, repeat('x', 1900) || repeat(md5(n::text), 50) FROM generate_series(1, 2000) n");
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, c int, boss int REFERENCES dst.t, padding text)');
	create_stream($dst, $from, 't');
	is(run_counts($dst, 't'), '2000|2000|0|0', 'a row may refer to a later one of its chunk');

	sql($dst, 'ALTER TABLE dst.t ALTER CONSTRAINT t_boss_fkey DEFERRABLE INITIALLY DEFERRED');
	sql($src, 'INSERT INTO src.t VALUES (0, 2, -1)');
	run_fails($dst, 't', qr/violates foreign key/, 'a deferred one fails the commit');
	is(sql($dst, 'SELECT status, rows_inserted, checkpoint FROM incsync.runs ORDER BY run_id DESC LIMIT 1'), 'failed|0|1', 'and the record says so');
};

with_sources 'an identity column outside the key' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int, k text PRIMARY KEY, c int); INSERT INTO src.t VALUES (5, 'a', 1)");
	sql($dst, 'CREATE TABLE dst.t (id int GENERATED ALWAYS AS IDENTITY, k text PRIMARY KEY, c int)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'UPDATE src.t SET c = 2');
	is(run_counts($dst, 't'), '1|0|1|0', 'does not get in the way of updates');
	sql($src, 'UPDATE src.t SET id = 6');
	run_fails($dst, 't', qr/identity column.*\(k\)=\(a\)/s, 'and is not left wrong in silence');
};

with_sources 'a partitioned source' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c int) PARTITION BY RANGE (id);
		CREATE TABLE src.low PARTITION OF src.t FOR VALUES FROM (0) TO (5);
		CREATE TABLE src.high (c int, id int NOT NULL); ALTER TABLE src.t ATTACH PARTITION src.high DEFAULT;
		INSERT INTO src.t SELECT n, -n FROM generate_series(1, 9) n');
	create_stream($dst, $from, 't', q{options => '{"chunk_rows": 2}'});
	run_stream($dst, 't');
	sql($src, 'UPDATE src.t SET c = 1 WHERE id IN (1, 9)');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'is read through all its partitions');
};

# A check reads the worker's own account of its memory, so nothing here is timed or sampled. A volatile one would rule out the bulk load.
with_sources 'wide rows after narrow ones' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.sizes AS SELECT n AS id, CASE WHEN n > 5000 THEN 1000000 ELSE 1 END AS size FROM generate_series(1, 5200) n;
		CREATE VIEW src.t AS SELECT id, id AS c, repeat('x', size) AS body FROM src.sizes");
	sql($dst, "CREATE TABLE dst.t (id int PRIMARY KEY, c int, body text); CREATE SEQUENCE dst.peak MINVALUE 0 START 0;
		CREATE FUNCTION dst.measure(id int) RETURNS boolean STABLE LANGUAGE plpgsql AS \$\$BEGIN
			IF id > 5000 AND id % 10 = 0 THEN
				PERFORM setval('dst.peak', greatest(sum(total_bytes), (SELECT last_value FROM dst.peak))::bigint) FROM pg_backend_memory_contexts;
			END IF;
			RETURN true;
		END\$\$;
		ALTER TABLE dst.t ADD CHECK (dst.measure(id))");
	create_stream($dst, $from, 't', "upsert_key => 'id'");
	is(run_counts($dst, 't'), '5200|5200|0|0', 'are loaded');
	sql($dst, "UPDATE dst.t SET body = '' WHERE id > 5080; SELECT incsync_reset('t', 5080)");
	is(run_counts($dst, 't'), '121|0|120|1', 'and merged');
	my $peak = sql($dst, 'SELECT last_value FROM dst.peak');
	ok($peak > 1e6 && $peak < 50e6, "with memory bounded by bytes, not rows ($peak)");
};

done_testing();
