# How a mirror follows the changes that random migrations do not make, and what it leaves alone.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest    qw(start_log_pair);
use MirrorTest ':all';
use Test::More;

my ($src, $dst) = mirror_between(start_log_pair("shared_preload_libraries = 'incsync'"));

sub start_with
{
	my ($schema, @arguments) = @_;
	sql($src, "CREATE SCHEMA app; SET search_path = app; $schema");
	create_mirror(@arguments);
	run_mirror();
}

sub change
{
	my ($statements) = @_;
	sql($src, "SET search_path = app; $statements");
	return run_mirror();
}

sub is_faithful
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	same_schema($name, 'app');
	same_contents($name);
}

my $orders = "CREATE TABLE orders (id int PRIMARY KEY, n int NOT NULL, note text); CREATE INDEX by_n ON orders (n); INSERT INTO orders SELECT i, i, 'x' FROM generate_series(1, 9) i;";

for my $mode (qw(xmin log))
{
	mirror_case_anywhere("renames ($mode)" => sub {
		start_with($orders, mode => $mode);
		sql($dst, q{SELECT incsync_alter_stream('m/app.orders', '{"chunk_rows": 7}')});
		my $table = sql($dst, "SELECT 'app.orders'::regclass::oid");
		change('UPDATE orders SET n = 0 WHERE id = 1; ALTER TABLE orders RENAME TO sales; ALTER TABLE sales RENAME id TO number; ALTER TABLE sales RENAME n TO swap;
			ALTER TABLE sales RENAME note TO n; ALTER TABLE sales RENAME swap TO note; DELETE FROM sales WHERE number = 2');
		is_faithful('a table, its key, and two columns that swap their names');
		is(sql($dst, "SELECT name, destination::regclass::oid, key_columns, options->>'chunk_rows' FROM incsync.streams WHERE NOT is_group"), "m/app.sales|$table|{number}|7", 'the member and its copy are the same ones');

		change('CREATE TABLE fresh (LIKE sales INCLUDING ALL); INSERT INTO fresh VALUES (20, 20)');
		sql($dst, q{SELECT incsync_alter_stream('m/app.sales', '{"chunk_rows": null}')});
		change('DROP TABLE sales; ALTER TABLE fresh RENAME TO sales; ALTER INDEX fresh_pkey RENAME TO orders_pkey');
		is(sql($dst, 'SELECT count(*) FROM app.sales_dropped; DROP TABLE app.sales_dropped'), 8, 'a dropped table whose name is taken keeps its rows');
		is_faithful('the table that has taken it');
	});

	mirror_case("partitions ($mode)" => sub {
		start_with('CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
			CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20); CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(0, 39);
			CREATE TABLE loose (id int PRIMARY KEY); INSERT INTO loose VALUES (50)', mode => $mode);
		change('CREATE TABLE high (LIKE t); WITH moved AS (DELETE FROM rest WHERE id < 30 RETURNING id) INSERT INTO high TABLE moved; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)');
		is_faithful('one with rows from the default partition');
		change('ALTER TABLE t DETACH PARTITION low; ALTER TABLE t ATTACH PARTITION loose FOR VALUES FROM (50) TO (60); INSERT INTO low VALUES (-1); INSERT INTO t VALUES (51)');
		is_faithful('one is detached, and a table attached');
		change('DROP TABLE mid; CREATE TABLE wide PARTITION OF t FOR VALUES FROM (5) TO (20); INSERT INTO t VALUES (6)');
		is(differences(), 'extra table app.mid', 'one that is dropped makes room for another');
		is(sql($dst, 'SELECT count(*) FROM app.mid; DROP TABLE app.mid'), 10, 'and keeps its rows');
		is_faithful('the new one');
	});
}

mirror_case('a stream by itself follows the renaming of its table and its cursor' => sub {
	sql($src, "CREATE SCHEMA app; SET search_path = app; $orders");
	sql($dst, q{SELECT incsync_create_stream('m', 'remote', 'app.orders', 'app.orders', 'n', options => '{"copy_schema": "all"}')});
	run_mirror();
	change("ALTER TABLE orders RENAME TO sales; ALTER TABLE sales RENAME n TO tick; INSERT INTO sales VALUES (10, 10, 'new')");
	is(sql($dst, "SELECT source_table, cursor_column FROM incsync.streams"), 'app.sales|tick', 'its definition');
	same_rows($src, 'app.sales', $dst, 'app.orders', 'its rows');
	is(differences(), '', 'and its schema');
});

mirror_case('an heir drops a NOT NULL that its parent keeps' => sub {
	plan skip_all => 'it cannot since PostgreSQL 18' if sql($src, 'SHOW server_version_num') >= 180000;
	start_with("$orders CREATE TABLE old (PRIMARY KEY (id)) INHERITS (orders)");
	change('ALTER TABLE old ALTER n DROP NOT NULL; INSERT INTO old VALUES (10)');
	is_faithful('and has a NULL');
});

mirror_case('what holds data is only reported' => sub {
	start_with("$orders CREATE TABLE lines (id int PRIMARY KEY, o int REFERENCES orders); INSERT INTO lines VALUES (1, 1)");
	like(change('ALTER TABLE orders DROP n; DROP TABLE lines; DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (10)'), qr/table app.lines was dropped.*"n" is gone/s, 'by the run');
	is(differences(), "extra column app.orders.n\nextra table app.lines", 'and by the diff');
	is(sql($dst, 'SELECT sum(n), count(*) FROM app.orders; SELECT count(*) FROM app.lines'), "44|9\n1", 'it stays, and is in the way of no row');
});

mirror_case("the user's own objects" => sub {
	start_with("$orders CREATE VIEW v AS SELECT id, n FROM orders");
	sql($dst, "CREATE INDEX mine ON app.orders (note); CREATE VIEW app.taken AS SELECT 1 AS one; GRANT SELECT ON app.v TO reader; ALTER TABLE app.orders ADD own int");
	change('DROP VIEW v; ALTER TABLE orders ALTER n TYPE bigint; CREATE VIEW v AS SELECT id, n FROM orders; CREATE VIEW taken AS SELECT 2 AS one; GRANT SELECT ON taken TO reader');
	is(differences(), join("\n", 'different view app.taken', 'extra column app.orders.own', 'extra grant SELECT on view app.v to reader', 'extra index app.mine', 'missing grant SELECT on view app.taken to reader'),
		'stay as they are, also on a view that is made anew');

	sql($dst, 'CREATE VIEW app.report AS SELECT n FROM app.v');
	sql($src, 'SET search_path = app; DROP VIEW v, taken; ALTER TABLE orders ALTER n TYPE numeric; CREATE VIEW v AS SELECT id, n FROM orders');
	like((try_sql($dst, "SELECT incsync_run('m')"))[1], qr/column app.orders.n is not as at the source: view app.report depends on it/, 'one that is in the way is named');
	sql($dst, 'DROP VIEW app.report');
	run_mirror();
	is(differences("change <> 'extra'"), '', 'and the change follows once it is gone');
});

mirror_case('a column that its copy cannot follow' => sub {
	start_with("CREATE TABLE t (id int PRIMARY KEY, n numeric(6, 1)); INSERT INTO t VALUES (1, 1.5)");
	sql($dst, 'CREATE VIEW app.mine AS SELECT n FROM app.t');
	sql($src, 'ALTER TABLE app.t ALTER n TYPE numeric(8, 3); INSERT INTO app.t VALUES (2, 1.125)');
	run_fails($dst, 'm', qr/view app.mine uses it/, 'stops its stream, rather than round a value');
	sql($dst, 'DROP VIEW app.mine');
	run_mirror();
	is_faithful('until it can');
});

mirror_case('a schema that was restored from a dump is adopted' => sub {
	sql($dst, "CREATE SCHEMA app; SET search_path = app; $orders TRUNCATE orders; ALTER TABLE orders ADD UNIQUE (n); CREATE VIEW v AS SELECT id FROM orders");
	start_with("$orders ALTER TABLE orders ADD UNIQUE (n); CREATE VIEW v AS SELECT id FROM orders");
	change('ALTER TABLE orders DROP CONSTRAINT orders_n_key; UPDATE orders SET n = 1; CREATE OR REPLACE VIEW v AS SELECT id, n FROM orders');
	is_faithful('its changes');
});

mirror_case('older rows in the log break a newer constraint' => sub {
	start_with("$orders ALTER TABLE orders ADD CONSTRAINT small CHECK (n < 100)", mode => 'log', options => { deletes => '"ignore"' });
	like(change('ALTER TABLE orders DROP CONSTRAINT small; INSERT INTO orders VALUES (10, 500); DELETE FROM orders WHERE id = 10; ALTER TABLE orders ADD CONSTRAINT small CHECK (n < 100)'),
		qr/constraint small on app.orders is not copied: .*check constraint/, 'the row wins, and the run says so');
	sql($dst, 'DELETE FROM app.orders WHERE id = 10');
	run_mirror();
	is_faithful('once that row is gone');
});

mirror_case('a large table gets its constraints' => sub {
	start_with("CREATE TABLE t (id int PRIMARY KEY, n int, pad text); INSERT INTO t SELECT i, i, repeat('x', 900) FROM generate_series(1, 10000) i");
	change('ALTER TABLE t ALTER n SET NOT NULL, ADD CHECK (n > 0), ADD CONSTRAINT one_n UNIQUE (n) DEFERRABLE');
	is_faithful('by the statements that let readers in');
});

mirror_case('helpers build the indexes of large tables' => sub {
	sql($src, "CREATE SCHEMA app; SET search_path = app;
		CREATE TABLE t (id int PRIMARY KEY, n int, pad text); INSERT INTO t SELECT i, i, repeat('x', 900) FROM generate_series(1, 10000) i;
		CREATE TABLE child (LIKE t INCLUDING ALL, FOREIGN KEY (n) REFERENCES t); INSERT INTO child TABLE t;
		CREATE INDEX by_n ON t (n); CREATE UNIQUE INDEX by_pad ON t (id, pad); CREATE INDEX refused ON t ((id + 1))");
	create_mirror(options => { parallel => 2, consistent => 'true' });
	sql($dst, "CREATE TABLE app.builders (pid int); CREATE FUNCTION app.note() RETURNS event_trigger LANGUAGE plpgsql AS \$\$BEGIN
			IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity = 'app.refused') THEN RAISE 'not now'; END IF;
			INSERT INTO app.builders VALUES (pg_backend_pid()); PERFORM pg_sleep(0.5); END\$\$;
		CREATE EVENT TRIGGER note ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION app.note()");
	like(run_mirror(), qr/index app.refused is not copied: not now/, 'a build that fails is reported');
	is(sql($dst, 'SELECT count(DISTINCT pid) FROM app.builders; DROP TABLE app.builders; DROP FUNCTION app.note CASCADE'), 2, 'two processes have built the others');
	is(sql($dst, "SELECT count(DISTINCT tablename) FROM pg_stats WHERE schemaname = 'app'"), 2, 'the tables are analyzed');
	is(sql($dst, "SELECT count(*) FROM incsync.runs WHERE stream = 'm/app.t'"), 1, 'and not compared again, since nothing has changed');
	change('DROP INDEX by_n');
	is_faithful('what a helper has built is followed');
});

mirror_case('no reader waits long behind its DDL' => sub {
	start_with("$orders CREATE TABLE other (id int PRIMARY KEY)");
	my $finish = begin_session($dst, 'SELECT FROM app.orders');
	like(change("ALTER TABLE orders ALTER note SET DEFAULT 'y'; COMMENT ON TABLE other IS 'z'"), qr/default of app.orders.note is not copied: its table is in use/, 'it gives up on a table that is in use');
	is(differences(), 'missing default app.orders.note', 'but not on the others');
	sql($src, 'ALTER TABLE app.orders ADD more int');
	run_fails($dst, 'm', qr/column "more" of app.orders has changed, and its copy has yet to follow/, 'a stream does not go on without a new column');
	$finish->();
	run_mirror();
	is_faithful('once the table is free');
});

mirror_case('a crash between the rows and the indexes' => sub {
	sql($src, "CREATE SCHEMA app; SET search_path = app; $orders CREATE INDEX second ON orders (note)");
	create_mirror();
	sql($dst, "CREATE FUNCTION app.hold() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN IF to_regclass(''app.by_n'') IS NOT NULL THEN PERFORM pg_sleep(600); END IF; END';
		CREATE EVENT TRIGGER hold ON ddl_command_start WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION app.hold()");
	sql($dst, "SELECT incsync_start('m')");
	wait_for($dst, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')");
	is(sql($dst, "SELECT count(*), to_regclass('app.second') FROM app.orders; DROP FUNCTION app.hold CASCADE; CHECKPOINT"), '9|', 'the rows are in before them');
	$dst->stop('immediate');
	$dst->start;
	run_mirror();
	is_faithful('the next run finishes them');
});

for my $mode (qw(xmin log))
{
	mirror_case("a continuous group ($mode)" => sub {
		sql($src, "CREATE SCHEMA app; SET search_path = app; CREATE TYPE mood AS ENUM ('ok'); $orders");
		create_mirror(mode => $mode, options => { schedule => '"continuous"', consistent => 'true' });
		wait_for($dst, "to_regclass('app.by_n') IS NOT NULL");
		sql($src, "SET search_path = app; ALTER TYPE mood ADD VALUE 'new'; ALTER TABLE orders ADD mood mood; INSERT INTO orders VALUES (10, 10, '', 'new');
			CREATE TABLE more (id int PRIMARY KEY REFERENCES orders); INSERT INTO more VALUES (10)");
		wait_for($dst, "EXISTS (SELECT FROM pg_constraint WHERE conname = 'more_id_fkey')");
		is_faithful('it follows by itself');
		is(sql($dst, "SELECT count(*) FROM incsync.runs WHERE status = 'failed'"), 0, 'without a failure');
	});
}

mirror_case('an owner who is no superuser' => sub {
	load_every_kind();
	sql($dst, "CREATE ROLE keeper LOGIN; GRANT USAGE ON SCHEMA incsync TO keeper; GRANT CREATE ON DATABASE postgres TO keeper; GRANT USAGE ON FOREIGN SERVER remote TO keeper;
		CREATE USER MAPPING FOR keeper SERVER remote OPTIONS (user '@{[ sql($src, 'SELECT current_user') ]}', password_required 'false')");
	create_mirror(options => { owner => '"keeper"', trust_source => 'true' });
	run_mirror();
	is(differences(), 'not copied row security forced on app.secrets', 'is not locked out of a table');
	like(cutover(), qr/^slot\|t/, 'until the cut-over');
	same_schema('after that');
});

mirror_case_anywhere('tables and views that take each other\'s names' => sub {
	start_with('CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2); CREATE VIEW v AS TABLE a');
	change('DROP VIEW v; ALTER TABLE a RENAME TO v');
	is_faithful('a table that of a view');
	change('DROP TABLE b; CREATE VIEW b AS TABLE v');
	run_mirror();
	is(differences(), 'extra table app.b_dropped', 'and a view that of a table');
	same_rows($src, 'app.b', $dst, 'app.b', 'which is followed');
});

mirror_case_anywhere('operators and functions that only search_path finds' => sub {
	sql($_, 'CREATE EXTENSION IF NOT EXISTS citext') for $src, $dst;
	start_with(q{SET search_path = app, public; CREATE TABLE a (id int PRIMARY KEY, mail citext); CREATE TABLE b (LIKE a INCLUDING ALL);
		INSERT INTO a VALUES (1, 'X'); INSERT INTO b VALUES (2, 'x'); CREATE VIEW joined AS SELECT count(*) FROM a JOIN b USING (mail);
		CREATE VIEW compared AS SELECT a.mail IS DISTINCT FROM b.mail AS differs, nullif(a.mail, b.mail), CASE a.mail WHEN b.mail THEN 1 END FROM a, b});
	is_faithful('views on citext');
	return if sql($dst, 'SHOW server_version_num') >= 170000;

	sql($dst, q{SELECT incsync_alter_stream('m', '{"trust_source": true}')});
	change("CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM a); END'; CREATE MATERIALIZED VIEW counted AS SELECT total()");
	is_faithful('a materialized view whose function names a table without its schema');
});

mirror_case_anywhere('a trigger that is off for one partition' => sub {
	start_with("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9); CREATE TABLE high PARTITION OF t DEFAULT;
		CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'; CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
		ALTER TABLE low DISABLE TRIGGER g; INSERT INTO t VALUES (1), (10)", options => { trust_source => 'true' });
	my $firing = "SELECT string_agg(tgenabled::text, '' ORDER BY tgrelid::regclass::text) FROM pg_trigger WHERE tgname = 'g'";
	is(sql($dst, $firing), 'ODO', 'is so here');
	change('ALTER TABLE low ENABLE TRIGGER g');
	is(sql($dst, $firing), 'OOO', 'until the source turns it on');
});

mirror_case_anywhere('a dropped column whose domain refuses NULL' => sub {
	start_with("CREATE DOMAIN d AS text NOT NULL; CREATE DOMAIN e AS d; CREATE TABLE t (id int PRIMARY KEY, old e); INSERT INTO t VALUES (1, 'a')");
	unlike(change('ALTER TABLE t DROP old; INSERT INTO t VALUES (2)'), qr/is not copied/, 'is no trouble to the domain');
	is(rows_of($dst, 'app.t'), "(1,a)\n(2,)", 'keeps its values, and takes new rows');
	is(differences(), 'extra column app.t.old', 'and is all that differs');
});

mirror_case('a partition that has validated a check of its table is detached' => sub {
	start_with('CREATE TABLE p (id int PRIMARY KEY, a int) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 1);
		ALTER TABLE p ADD CONSTRAINT positive CHECK (a > 0) NOT VALID; ALTER TABLE p1 VALIDATE CONSTRAINT positive');
	change('ALTER TABLE p DETACH PARTITION p1');
	is_faithful('afterwards');
	is(differences(), '', 'and nothing is listed');
});

mirror_case('a typed table' => sub {
	start_with('CREATE TYPE pair AS (id int, n int); CREATE TABLE t OF pair (PRIMARY KEY (id)); INSERT INTO t VALUES (1, 1)');
	change('ALTER TYPE pair ADD ATTRIBUTE more int CASCADE; INSERT INTO t VALUES (2, 2, 2)');
	is(differences(), 'not copied setting type on app.t', 'is a plain one, and says so');
	like(cutover(), qr/^slot\|t/, 'until the cut-over');
	is_faithful('after that');
});

mirror_case('a function with a parsed body, over tables that have other names here' => sub {
	start_with('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 5); CREATE TABLE u (id int PRIMARY KEY);
		CREATE FUNCTION total() RETURNS bigint LANGUAGE sql RETURN (SELECT sum(n) FROM t);
		CREATE FUNCTION noted() RETURNS int LANGUAGE sql BEGIN ATOMIC INSERT INTO u SELECT id FROM t; UPDATE u SET id = id + 1 RETURNING id; END',
		to => 'copy.raw_{stream_table}', options => { trust_source => 'true' });
	is(sql($dst, 'SELECT copy.total(), copy.noted()'), '5|2', 'works');
	is(differences(), '', 'and counts as equal');
});

mirror_case('a materialized view that cannot be refreshed' => sub {
	start_with("CREATE TABLE t (id int PRIMARY KEY); CREATE MATERIALIZED VIEW v AS SELECT 1 / (2 - count(*)) FROM t; INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW v");
	like(change('REFRESH MATERIALIZED VIEW v; INSERT INTO t VALUES (2)'), qr/WARNING: .*app\.v.*division by zero/, 'is a warning');
	like(run_mirror(), qr/WARNING: .*app\.v.*division by zero/, 'for as long as it is stale');
});

done_testing();
