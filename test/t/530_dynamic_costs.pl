# What a refresh reads and writes, how it is recorded, and queries that depend on the time.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $node = start_node('costs', 'fsync = off', 'max_parallel_workers_per_gather = 0');
sql($node, q{CREATE EXTENSION incsync;
	CREATE TABLE big AS SELECT i id, i % 100 k, i v, (i % 7 / 4.0)::numeric(9,2) price, timestamptz '2000-01-01' at FROM generate_series(1, 12000) i;
	ALTER TABLE big ADD PRIMARY KEY (id); CREATE INDEX ON big (k); CREATE INDEX ON big (at); CREATE INDEX ON big (v); ANALYZE big});

sub define
{
	my ($query, $mode) = @_;
	return (try_sql($node, "SET client_min_messages = warning; SELECT incsync_drop_stream('d', true); DROP TABLE IF EXISTS d;
		SELECT incsync_create_dynamic_table('d', \$\$$query\$\$, refresh_mode => '@{[ $mode // 'incremental' ]}')"))[1];
}

# Returns its kind, the rows of big that it read, the rows that it wrote, and those that then differ from the query.
sub refresh_after
{
	my ($change) = @_;
	sql($node, $change);
	return split /\|/, sql($node, "BEGIN; SELECT FROM incsync_run('d');
		SELECT refresh, seq_tup_read + coalesce(idx_tup_fetch, 0) AS read, rows_inserted + rows_deleted AS written FROM incsync.runs, pg_stat_xact_user_tables
		WHERE relname = 'big' AND stream = 'd' ORDER BY run_id DESC LIMIT 1 \\gset
		SELECT :'refresh', :read, :written, missing + extra FROM incsync_verify('d'); COMMIT") =~ s/^\s+//r;
}

sub reads_at_most
{
	my ($limit, $change, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($kind, $read, undef, $wrong) = refresh_after($change);
	ok($kind eq 'incremental' && $read <= $limit && $wrong == 0, $name) or diag "$kind, $read read, $wrong wrong";
}

sub is_rebuild
{
	my ($change, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(join('|', (refresh_after($change))[ 0, 3 ]), 'rebuild|0', $name);
}

subtest 'extremes and sums' => sub {
	define('SELECT k, min(v), max(v), bool_or(v < 0), bool_and(v > 0), sum(CASE WHEN id % 9 = 0 THEN price ELSE 0 END) FROM big GROUP BY k');
	reads_at_most(0,   'INSERT INTO big VALUES (20001, 1, -5, 1), (20002, 2, 99999, 1), (20003, 200, 1, 1)', 'an insert reads no group');
	reads_at_most(130, 'DELETE FROM big WHERE id = 20002',                                                   'a delete of the maximum reads its own');
	define('SELECT max(v), sum(CASE WHEN id % 9 = 0 THEN price ELSE 0 END) FROM big');
	reads_at_most(0, 'DELETE FROM big WHERE id = 900', 'other deletes read none');
	is_rebuild('DELETE FROM big WHERE id = 12000', 'reading the only group is recorded as a rebuild');
};

subtest 'windows' => sub {
	define('SELECT id, sum(v) OVER (PARTITION BY k ORDER BY id) FROM big');
	is(join('|', refresh_after('UPDATE big SET v = v + 1 WHERE id = 11950')), 'incremental|0|2|0', 'compute one partition, and write what differs');
	define('SELECT id, rank() OVER (ORDER BY v) FROM big');
	is_rebuild('UPDATE big SET v = v + 1 WHERE id = 11950', 'without PARTITION BY that is all rows');
};

subtest 'limits' => sub {
	define('SELECT id, v FROM big ORDER BY v DESC, id LIMIT 5 OFFSET 2');
	reads_at_most(0, 'DELETE FROM big WHERE id BETWEEN 11900 AND 12000; UPDATE big SET v = 50000 + id WHERE id < 4', 'take from their reserve');
	reads_at_most(0, 'UPDATE big SET v = id WHERE id < 4; UPDATE big SET v = v + 1 WHERE id BETWEEN 100 AND 500', 'and ignore what is behind it');
	is_rebuild('DELETE FROM big WHERE id BETWEEN 11500 AND 12000', 'until it is used up');
	reads_at_most(0, 'DELETE FROM big WHERE id = 11498', 'and filled again');

	define('SELECT k FROM big ORDER BY k LIMIT 3');
	reads_at_most(0, 'DELETE FROM big WHERE k = 0 AND id > 100 OR k = 1 AND id < 5000', 'ties at its end');
	define('SELECT id, k FROM big ORDER BY k / 3 DESC FETCH FIRST 125 ROWS WITH TIES');
	reads_at_most(0, 'DELETE FROM big WHERE id = 20003; UPDATE big SET k = 97 WHERE id = 5; DELETE FROM big WHERE id = 96', 'all ties');
};

subtest 'subqueries' => sub {
	define('SELECT id FROM big WHERE v > (SELECT avg(v)::int FROM big)');
	reads_at_most(50, 'UPDATE big SET v = v + 30000 WHERE id = 50', 'a new bound reads the rows near it');
	define('SELECT id, v - (SELECT avg(v) FROM big) AS distance FROM big');
	is_rebuild('UPDATE big SET v = 50 WHERE id = 50', 'a new value in every row is a rebuild');
	define('SELECT id, (SELECT count(*) FROM big b WHERE b.v = big.v + 1 AND b.id > big.k) FROM big WHERE id < 2000');
	is(join('|', (refresh_after('UPDATE big SET v = 7 WHERE id = 60'))[ 0, 3 ]), 'incremental|0', 'one that is correlated in any way');

	define('SELECT id, (SELECT id FROM big b WHERE b.v = big.id) AS other FROM big WHERE id = 3002');
	sql($node, 'UPDATE big SET v = 3002 WHERE id = 60');
	run_fails($node, 'd', 'more than one row returned by a subquery', 'two rows are an error, as in the query');
	is((refresh_after('UPDATE big SET v = 60 WHERE id = 60'))[3], 0, 'which goes with its cause');
};

subtest 'a change that costs more than a rebuild' => sub {
	define('SELECT count(*) FROM big WHERE EXISTS (SELECT FROM big b WHERE b.id % 2 = big.id % 2 AND b.v > 0)');
	is_rebuild('UPDATE big SET v = -v WHERE id = 70', 'is given up');
	like(sql($node, 'SELECT warnings FROM incsync.runs ORDER BY run_id DESC LIMIT 1'), qr/this is quicker/, 'and the record says why');
};

subtest 'the time' => sub {
	define(q{SELECT id, now() AS seen FROM big WHERE at > now() - interval '1 hour' AND at <= now()});
	my $stamp = sub { sql($node, "SELECT seen FROM d WHERE id = $_[0]") };
	reads_at_most(10, "UPDATE big SET at = now() + (ARRAY['-1 min', '-59 min -58 s', '2 s'])[id - 1]::interval WHERE id BETWEEN 2 AND 4", 'changed rows are judged by it');
	my $first = $stamp->(2);
	wait_for($node, 'at < now() FROM big WHERE id = 4');
	reads_at_most(10, 'SELECT', 'others enter and leave as it passes');
	is(sql($node, 'SELECT id FROM d ORDER BY 1'), "2\n4", 'and only those');
	sql($node, "SELECT incsync_run('d', overwrite => true)");
	is($stamp->(2), $first, 'a row keeps its stamp, also in a rebuild');
	cmp_ok($stamp->(4), 'gt', $first, 'which is the time of its last change');

	for my $query ('SELECT DISTINCT k, current_timestamp(3) AS t FROM big', "WITH c AS (SELECT k, now() AT TIME ZONE 'UTC' AS t FROM big UNION ALL SELECT 1, now() AT TIME ZONE 'UTC') TABLE c ORDER BY k LIMIT 500",
		'SELECT id, current_date - at::date AS age, current_date FROM big')
	{
		define($query);
		is(join('|', refresh_after('SELECT')), 'incremental|0|0|0', "nothing is written for $query");
	}
};

subtest 'casts of text' => sub {
	sql($node, q{CREATE TABLE events (j jsonb); INSERT INTO events VALUES ('{"d": "2024-02-29"}')});
	define("SELECT (j->>'d')::date AS day, (j->>'d')::timestamptz AS at FROM events");
	is(join('|', refresh_after(q{INSERT INTO events VALUES ('{"d": "2024-03-01 10:00"}')})), 'incremental|0|1|0', 'to a date');
	is(join('|', (refresh_after(q{INSERT INTO events VALUES ('{"d": "Today"}')}))[ 0, 3 ]), 'full|0', 'one that names no fixed day runs the query');

	sql($node, q{TRUNCATE events; INSERT INTO events VALUES ('[{"d": "2024-02-29", "n": 1, "note": "snow"}]')});
	define('SELECT e.* FROM events, jsonb_to_recordset(j) e (d date, n int)');
	is(join('|', refresh_after('INSERT INTO events TABLE events')), 'incremental|0|1|0', 'to the fields of a record');
	is(join('|', (refresh_after(q{INSERT INTO events VALUES ('[{"d": "today"}]')}))[ 0, 3 ]), 'full|0', 'with the same exception');
};

subtest 'unusual inputs' => sub {
	sql($node, "CREATE TYPE pair AS (a int); CREATE TABLE pairs (p pair, name text, r int); INSERT INTO pairs VALUES (ROW(1), 'a', 1)");
	define('SELECT p, count(*) FROM pairs GROUP BY p');
	is_rebuild("ALTER TYPE pair ADD ATTRIBUTE b int; INSERT INTO pairs VALUES (ROW(1, NULL), 'b', 2)", 'a type that gains an attribute');
	define('SELECT r, n FROM pairs JOIN (SELECT name, r % 2 AS odd, count(*) AS n FROM pairs GROUP BY 1, 2) g USING (name)');
	reads_at_most(0, "INSERT INTO pairs (name) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n", 'a key that is too long for a B-tree');
	define('WITH RECURSIVE days (d) AS (SELECT current_date UNION ALL SELECT d + 1 FROM days WHERE d < current_date + 3) SELECT d, count(r) FROM days LEFT JOIN pairs ON d = current_date + r GROUP BY d');
	is(join('|', refresh_after('DELETE FROM pairs WHERE r = 2')), 'incremental|0|2|0', 'recursion that reads no table');

	sql($node, 'CREATE ROLE analyst LOGIN; GRANT ALL ON SCHEMA public, incsync TO analyst; GRANT ALL ON pairs TO analyst; CREATE SCHEMA hidden;
		CREATE FUNCTION hidden.f(int) RETURNS int IMMUTABLE RETURN $1; CREATE VIEW shown AS SELECT hidden.f(r) FROM pairs; GRANT SELECT ON shown TO analyst');
	like((try_sql($node, "SELECT incsync_create_dynamic_table('theirs', 'TABLE shown')", user => 'analyst'))[1], qr/full one.*schema hidden.*2 inserted/s, 'a view into a closed schema');
};

subtest 'whole rows' => sub {
	sql($node, "CREATE TABLE people (id int, name text); INSERT INTO people VALUES (1, 'a'), (2, NULL)");
	define('SELECT p, to_jsonb(q) AS other FROM people p LEFT JOIN people q ON q.id = p.id + 1');
	is(join('|', refresh_after("UPDATE people SET name = 'b' WHERE id = 2")), 'incremental|0|4|0', 'follow changes');
	is_rebuild('ALTER TABLE people ADD age int', 'and a new column');
	is_rebuild('ALTER TABLE people RENAME age TO years', 'and a new name');
	define('SELECT rank() OVER (ORDER BY id), to_jsonb(people) FROM people');
	is_rebuild('ALTER TABLE people ADD height int DEFAULT 1', 'a window does not keep the table from changing');
};

subtest 'mode full' => sub {
	sql($node, q{CREATE SEQUENCE calls; CREATE TYPE mood AS ENUM ('ok'); CREATE UNLOGGED TABLE small (n int, m mood); INSERT INTO small VALUES (1, 'ok');
		CREATE VIEW seen AS TABLE small; CREATE FUNCTION counted(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN PERFORM nextval('public.calls'); RETURN n; END$$});
	my $runs_query = sub {
		sql($node, $_[0]);
		my $before = sql($node, 'SELECT last_value FROM calls');
		run_stream($node, 'd');
		return sql($node, 'SELECT last_value FROM calls') != $before;
	};
	define('SELECT counted(n), m::text FROM seen', 'full');
	ok(!$runs_query->('VACUUM FREEZE small'), 'skips its query while nothing changes');
	for my $change ('UPDATE small SET n = 2', 'DELETE FROM d', "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", 'CREATE OR REPLACE VIEW seen AS SELECT n + 1 AS n, m FROM small',
		'ALTER FUNCTION counted STRICT', "TRUNCATE small; INSERT INTO small VALUES (3, 'fine')")
	{
		ok($runs_query->($change) && !$runs_query->(''), "runs it once after $change");
	}
	my $reload = "TRUNCATE small; INSERT INTO small VALUES (%d, 'fine');";
	ok($runs_query->(sprintf "BEGIN; $reload SELECT FROM incsync_run('d'); $reload COMMIT", 1, 2) && sql($node, 'SELECT counted FROM d') == 3, 'and after two reloads in one transaction');
	my $late = begin_session($node, 'UPDATE small SET n = 4');
	$runs_query->('');
	$late->();
	ok($runs_query->(''), 'and after a late commit');
	for my $query ('SELECT counted(n), random() FROM small', 'SELECT counted(n) FROM small WHERE now() > current_date - 1')
	{
		define($query, 'full');
		ok($runs_query->(''), "it cannot know for $query");
	}
};

subtest 'upstream' => sub {
	my $create = sub { (try_sql($node, "SELECT incsync_create_dynamic_table('$_[0]', 'SELECT count(*) FROM $_[1]', 'upstream')"))[1] };
	like($create->('unfed', 'people'), qr/no stream feeds/, 'warns of a table that nothing feeds');
	unlike($create->('fed', 'unfed'), qr/no stream feeds/, 'and of no other');
};

subtest 'over a consistent group' => sub {
	sql($node, q{CREATE SCHEMA src; CREATE SCHEMA dst; CREATE TABLE src.a (id int PRIMARY KEY, n int); CREATE TABLE src.b (LIKE src.a INCLUDING ALL);
		INSERT INTO src.a SELECT i, 1 FROM generate_series(1, 9) i; INSERT INTO src.b SELECT id, -n FROM src.a});
	sql($node, qq{SELECT incsync_create_source('self', \$\$@{[ $node->connstr('postgres') ]}\$\$);
		SELECT incsync_create_stream('g', 'self', 'src.*', 'dst.{stream_table}', 'xmin', options => '{"consistent": true, "on_error": "quarantine"}');
		SELECT incsync_run(min(name), overwrite => true) FROM incsync.streams WHERE group_id IS NOT NULL});
	like(define('SELECT (SELECT sum(n) FROM dst.a) AS a, (SELECT sum(n) FROM dst.b) AS b'), qr/stays as it is.*group "g" are not consistent/, 'it waits for the first copy');
	is(sql($node, 'TABLE d'), '', 'and shows nothing meanwhile');
	my $after = sub { sql($node, "$_[0]; SELECT FROM incsync_run('g'); SELECT FROM incsync_run('d'); TABLE d") =~ s/^\s+//r };
	is($after->(''), '9|-9', 'then it follows');
	is($after->('ALTER TABLE dst.b ADD CONSTRAINT small CHECK (n > -5); UPDATE src.a SET n = 7 WHERE id = 1; UPDATE src.b SET n = -7 WHERE id = 1'), '9|-9', 'but not while a row is rejected');
	is($after->("ALTER TABLE dst.b DROP CONSTRAINT small; SELECT FROM incsync_retry('g')"), '15|-15', 'until that is mended');
};

done_testing();
