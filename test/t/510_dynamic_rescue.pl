# What happens around a dynamic table, and must not need a person.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('rescue', "shared_preload_libraries = 'incsync'", 'wal_level = logical', 'max_wal_senders = 4', 'max_worker_processes = 16', 'fsync = off');
sql($node, 'CREATE EXTENSION incsync; CREATE ROLE writer LOGIN; CREATE ROLE analyst LOGIN; GRANT USAGE ON SCHEMA incsync TO analyst');

my $totals = 'SELECT k, count(*), sum(v) FROM s.t GROUP BY k';

# Starts with a table s.t, unless $tables makes one, and the dynamic table s.d.
sub begin_case
{
	my ($options, $tables) = @_;
	sql($node, "SELECT incsync_drop_stream(name) FROM incsync.streams; DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s;
		@{[ $tables // 'CREATE TABLE s.t (id int PRIMARY KEY, k int, v int)' ]}; INSERT INTO s.t SELECT i, i % 3, i FROM generate_series(1, 20) i;
		SELECT incsync_create_dynamic_table('s.d', '$totals', options => '{@{[ $options // '' ]}}')");
}

sub refreshes
{
	my ($change, $how, $name, $query) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql($node, $change);
	run_stream($node, 's.d');
	like(sql($node, "SELECT refresh, warnings FROM incsync.runs WHERE stream = 's.d' ORDER BY run_id DESC LIMIT 1"), qr/^$how/, $name);
	same_rows($node, '(' . ($query // $totals) . ')', $node, 's.d', 'and the rows are right');
}

sub objects
{
	return sql($node, "SELECT (SELECT count(*) FROM pg_class WHERE relname LIKE 'dynamic\\_%\\_%' AND relkind IN ('r', 'v')) + (SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'incsync%')");
}

sub log_table
{
	return sql($node, "SELECT 'incsync.dynamic_log_' || 's.t'::regclass::oid");
}

subtest 'every kind of write is seen' => sub {
	begin_case();
	refreshes("COPY s.t FROM stdin;\n30\t1\t5\n\\.\n", 'incremental', 'COPY');
	refreshes('MERGE INTO s.t USING (VALUES (1), (2), (40)) n (id) ON t.id = n.id WHEN MATCHED AND t.id = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET k = NULL WHEN NOT MATCHED THEN INSERT VALUES (n.id, 9, 9)',
		'incremental', 'MERGE');
	refreshes('GRANT USAGE ON SCHEMA s TO writer; GRANT INSERT ON s.t TO writer; SET ROLE writer; INSERT INTO s.t VALUES (50, 1, 1)', 'incremental', 'a writer without grants');

	sql($node, "DELETE FROM s.t; CREATE TABLE s.up AS SELECT i id, i % 4 k, i v FROM generate_series(1, 9) i; SELECT incsync_create_stream('up', NULL, 's.up', 's.t', mode => 'full')");
	refreshes("SELECT incsync_run('up')",                                                              'incremental', "incsync's first copy");
	refreshes("UPDATE s.up SET v = 0 WHERE id < 4; DELETE FROM s.up WHERE id = 9; SELECT incsync_run('up')", 'incremental', 'and its merge');

	sql($node, 'CREATE DATABASE far');
	sql($node, "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, k int, v int); INSERT INTO s.t VALUES (100, 1, 1); CREATE PUBLICATION p FOR TABLE s.t;
		SELECT pg_create_logical_replication_slot('sub', 'pgoutput')", database => 'far');
	sql($node, "CREATE SUBSCRIPTION sub CONNECTION \$\$@{[ $node->connstr('far') ]}\$\$ PUBLICATION p WITH (create_slot = false)");
	wait_for($node, "srsubstate = 'r' FROM pg_subscription_rel");
	sql($node, 'UPDATE s.t SET v = 77', database => 'far');
	wait_for($node, 'v = 77 FROM s.t WHERE id = 100');
	refreshes('DROP SUBSCRIPTION sub', 'incremental', 'logical replication');
};

subtest 'nobody waits' => sub {
	begin_case();
	my $writer    = begin_session($node, 'UPDATE s.t SET v = 0 WHERE id = 1');
	my $refresher = begin_session($node, "SET client_min_messages = warning; UPDATE s.t SET v = 0 WHERE id = 4; SELECT incsync_run('s.d')");
	is(sql($node, 'SET lock_timeout = 1000; UPDATE s.t SET v = 0 WHERE id = 7; SELECT sum FROM s.d WHERE k = 1'), 70, 'during a refresh, others write, and read the old result');
	$_->() for $refresher, $writer;
	refreshes('', 'incremental', 'a late commit comes next time');
};

subtest 'spikes and reloads' => sub {
	begin_case();
	refreshes('INSERT INTO s.t SELECT i, i % 5, i FROM generate_series(100, 20000) i', 'rebuild.*so many rows', 'a spike');
	is(sql($node, 'SELECT count(*) FROM ' . log_table()), 0, 'whose log is gone');
	sql($node, 'ALTER DATABASE postgres SET maintenance_work_mem = 1024');
	refreshes('UPDATE s.t SET v = v + 1 WHERE id < 2400; UPDATE s.t SET k = k + 1 WHERE id < 2400', 'incremental', 'more changes than fit in memory');
	sql($node, 'ALTER DATABASE postgres RESET maintenance_work_mem');
	refreshes('TRUNCATE s.t; INSERT INTO s.t VALUES (1, 1, 1)', 'rebuild.*truncated', 'TRUNCATE');
	refreshes('ALTER TABLE s.t DISABLE TRIGGER ALL; INSERT INTO s.t VALUES (2, 2, 2); ALTER TABLE s.t ENABLE TRIGGER ALL', 'rebuild.*trigger', 'a load without triggers');
	refreshes('DELETE FROM s.d; UPDATE s.t SET v = 5', 'rebuild.*lacks rows', 'rows deleted by hand');
	refreshes('TRUNCATE s.d',                          'rebuild',             'or truncated');
	refreshes('UPDATE s.t SET v = 6',                  'incremental',         'then it goes on');
	refreshes("BEGIN; TRUNCATE s.t; INSERT INTO s.t VALUES (1, 1, 1); SELECT incsync_run('s.d'); TRUNCATE s.t; INSERT INTO s.t VALUES (2, 2, 2); COMMIT", 'rebuild', 'two reloads in one transaction');

	begin_case('"auto_overwrite": false');
	sql($node, 'TRUNCATE s.t; INSERT INTO s.t VALUES (1, 1, 1)');
	run_fails($node, 's.d', 'auto_overwrite is false.*overwrite => true', 'a reload can be an error');
	refreshes("SELECT incsync_run('s.d', overwrite => true)", 'incremental', 'until an overwrite');
};

subtest 'partitions' => sub {
	begin_case('', 'CREATE TABLE s.t (id int, k int, v int) PARTITION BY RANGE (id); CREATE TABLE s.t1 PARTITION OF s.t FOR VALUES FROM (0) TO (10);
		CREATE TABLE s.t2 PARTITION OF s.t FOR VALUES FROM (10) TO (30); CREATE TABLE s.d (k int, count bigint, sum bigint) PARTITION BY LIST (k);
		CREATE TABLE s.d0 PARTITION OF s.d FOR VALUES IN (0); CREATE TABLE s.d1 PARTITION OF s.d DEFAULT');
	refreshes('INSERT INTO s.t1 VALUES (0, 7, 7); UPDATE s.t SET id = 25, k = 0 WHERE id = 1', 'incremental', 'a write to a partition, and a move');
	refreshes('CREATE TABLE s.t3 AS SELECT 8 v, 8 k, 31 id; ALTER TABLE s.t ATTACH PARTITION s.t3 DEFAULT', 'rebuild', 'ATTACH');
	refreshes('UPDATE s.t3 SET v = 9',                   'incremental', 'a write to it');
	refreshes('ALTER TABLE s.t DETACH PARTITION s.t3; UPDATE s.t3 SET v = 10; ALTER TABLE s.t ATTACH PARTITION s.t3 DEFAULT', 'rebuild', 'a write while it was away');
	refreshes('ALTER TABLE s.t DETACH PARTITION s.t1', 'rebuild', 'DETACH');
	refreshes('DROP TABLE s.t2',                       'rebuild', 'DROP');
	refreshes('CREATE TABLE s.brief PARTITION OF s.t FOR VALUES FROM (0) TO (9); INSERT INTO s.t VALUES (1, 1, 1); DROP TABLE s.brief', 'rebuild.*is gone', 'one that came and went');
	refreshes('CREATE TABLE s.mid PARTITION OF s.t FOR VALUES FROM (0) TO (9) PARTITION BY LIST (k); CREATE TABLE s.leaf PARTITION OF s.mid DEFAULT', 'rebuild', 'a partition of a partition');
	refreshes('ALTER TABLE s.t DETACH PARTITION s.mid; INSERT INTO s.mid VALUES (1, 1, 1); ALTER TABLE s.t ATTACH PARTITION s.mid FOR VALUES FROM (0) TO (9)', 'rebuild', 'a write while its parent was away');
};

subtest 'renamed, dropped and widened sources' => sub {
	begin_case();
	my $renamed = $totals =~ s/\(v\)/(w)/r =~ s/s\.t/s.u/r;
	refreshes('ALTER TABLE s.t RENAME v TO w; ALTER TABLE s.t RENAME TO u; ALTER TABLE s.u ADD v text; ALTER TABLE s.d RENAME sum TO total; UPDATE s.u SET w = 1', 'incremental', 'renames', $renamed);
	like((try_sql($node, 'DROP TABLE s.u'))[1], qr/other objects depend on it/, 'a drop is refused');
	sql($node, 'DROP TABLE s.u CASCADE');
	is(sql($node, 'SELECT reason, (SELECT count(*) FROM s.d) FROM incsync.status'), 'source table s.u is missing|3', 'with CASCADE the data stays, and the status says why');
	run_fails($node, 's.d', 'source table s.u is missing', 'as does a run');
	sql($node, 'CREATE TABLE s.u AS SELECT 1.5 w, 4 k');
	run_fails($node, 's.d', 'overwrite => true', 'a namesake is not taken unasked');
	refreshes("SELECT incsync_run('s.d', overwrite => true); INSERT INTO s.u VALUES (2, 4)", 'incremental', 'but by an overwrite', $renamed);

	begin_case('', "CREATE TABLE s.up (id int PRIMARY KEY, k int, v int); SELECT incsync_create_stream('up', NULL, 's.up', 's.t', 'xmin')");
	refreshes("ALTER TABLE s.up ALTER v TYPE bigint; INSERT INTO s.up VALUES (99, 1, 1e15); SELECT incsync_run('up')", 'rebuild', 'a stream widens a source');
	refreshes('DELETE FROM s.t WHERE id = 1', 'incremental', 'and then it goes on');

	sql($node, "CREATE VIEW s.v AS TABLE s.t; SELECT incsync_alter_stream('s.d', '{\"query\": \"SELECT k, v FROM s.v\"}')");
	refreshes('CREATE OR REPLACE VIEW s.v AS SELECT * FROM s.t WHERE k = 1', 'rebuild.*view', 'a replaced view', 'SELECT k, v FROM s.v');
};

subtest 'a long transaction does not make a run hold up the others for ever' => sub {
	begin_case('', "CREATE TABLE s.up (id int PRIMARY KEY, k int, v int); SELECT incsync_create_stream('up', NULL, 's.up', 's.t', 'xmin')");
	sql($node, 'ALTER TABLE s.up ALTER v TYPE bigint; INSERT INTO s.up VALUES (99, 1, 1e15)');
	for my $case ([ 'up', 's.t' ], [ 's.d', 's.d' ])
	{
		my ($stream, $table) = @$case;
		my $end_reading = begin_session($node, "LOCK $table IN ACCESS SHARE MODE");
		run_fails($node, $stream, 'lock timeout', "widening $table gives up");
		$end_reading->();
		run_stream($node, $stream);
	}

	sql($node, 'DROP INDEX ' . sql($node, "SELECT indexrelid::regclass FROM pg_index WHERE indrelid = 's.d'::regclass"));
	my $end_writing = begin_session($node, 'LOCK s.d IN ROW EXCLUSIVE MODE');
	run_fails($node, 's.d', 'lock timeout', 'so does making its index again');
	$end_writing->();
	refreshes('DELETE FROM s.t WHERE id = 1', 'incremental', 'and all succeed later');
};

subtest 'a paused table' => sub {
	for my $case ([ '"max_pending_changes": 10', 'max_pending_changes' ], [ '"change_retention": "1ms"', 'change_retention' ])
	{
		begin_case($case->[0]);
		sql($node, "UPDATE s.t SET v = v + 1; SELECT incsync_pause('s.d')");
		wait_for($node, 'count(*) = 0 FROM ' . log_table());
		refreshes('UPDATE s.t SET v = 0 WHERE id = 1', "rebuild.*passed $case->[1]", "loses its log past $case->[1]");
	}
};

subtest 'dump and restore' => sub {
	begin_case();
	my $dump = PostgreSQL::Test::Utils::tempdir_short() . '/dump';
	sql($node, 'UPDATE s.t SET v = 0 WHERE id < 5; CREATE DATABASE restored');
	$node->command_ok([ qw(pg_dump -Fc -f), $dump, 'postgres' ],                   'dump');
	$node->command_ok([ qw(pg_restore -j2 --exit-on-error -d restored), $dump ], 'restore');
	is(sql($node, "SELECT FROM incsync_run('s.d'); DELETE FROM s.t WHERE id = 9; SELECT FROM incsync_run('s.d');
		SELECT refresh, missing, extra FROM incsync.runs, incsync_verify('s.d') ORDER BY run_id DESC LIMIT 1", database => 'restored') =~ s/^\s+//r, 'incremental|0|0', 'it goes on');
	is(sql($node, "DROP TABLE s.d; SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'incsync%'", database => 'restored'), 0, 'and can be dropped');
};

subtest 'dropping' => sub {
	begin_case();
	is(objects(), 4, 'a trigger, a view, a log and the groups');
	sql($node, 'DROP TABLE s.d; UPDATE s.t SET v = 0');
	is(objects(), 0, 'go with the table');
	run_fails($node, 's.d', 'has been dropped.*incsync_drop_stream', 'whose stream says so');
	begin_case();
	is(sql($node, "SELECT incsync_drop_stream('s.d'); SELECT count(*) FROM s.d") . objects(), "\n30", 'or with the stream, which leaves the rows');
};

subtest 'chains' => sub {
	my $folder = PostgreSQL::Test::Utils::tempdir_short();
	begin_case('', "CREATE TABLE s.up (id int PRIMARY KEY, k int, v int); SELECT incsync_create_stream('up', NULL, 's.up', 's.t', 'xmin')");
	sql($node, "SELECT incsync_create_dynamic_table('s.all', 'SELECT sum(sum) AS total FROM s.d');
		SELECT incsync_create_stream('a file', NULL, 's.all', 'file://$folder/*.csv', mode => 'full'); INSERT INTO s.up VALUES (100, 1, 1000); SELECT incsync_run_all()");
	is(slurp_file("$folder/data_0.csv"), "total\r\n1210\r\n", 'run in order');
	sql($node, "SELECT incsync_alter_stream(name, '{\"freshness\": \"upstream\"}') FROM incsync.streams WHERE mode = 'dynamic'; UPDATE s.up SET v = 0; SELECT incsync_run('up')");
	wait_for($node, 'total = 210 FROM s.all');
	like((try_sql($node, "SELECT incsync_alter_stream('s.d', '{\"query\": \"SELECT 1 AS k, count(*), 1::bigint AS sum FROM s.$_\"}')"))[1], qr/would read its own rows/, "a cycle through $_ is refused") for qw(all d);
};

subtest 'unusual queries' => sub {
	begin_case();
	my $natural = natural_collation($node);
	sql($node, qq{CREATE PUBLICATION everything FOR ALL TABLES; ALTER TABLE s.t ADD a text COLLATE "C" DEFAULT 'Z', ADD b text COLLATE $natural DEFAULT 'a', ADD "Long ""one" text;
		UPDATE s.t SET "Long ""one" = (SELECT string_agg(md5(i || '.' || id), '') FROM generate_series(1, 400) i)});
	for my $query (
		qq{SELECT z FROM (SELECT a z FROM s.t UNION ALL SELECT b COLLATE $natural FROM s.t) u WHERE z < 'b'},
		q{SELECT a COLLATE "C" AS z FROM s.t UNION SELECT b FROM s.t},
		qq{SELECT k, max(a COLLATE $natural) < max(a) AS less FROM s.t GROUP BY 1},
		q{SELECT a COLLATE "C" AS z, count(*) FROM s.t GROUP BY 1 HAVING a COLLATE "C" < max(b)},
		q{SELECT k, percentile_cont(k / 10.0) WITHIN GROUP (ORDER BY v) FROM s.t GROUP BY k},
		q{SELECT count(*), v, max(k) FROM s.t GROUP BY id},
		q{SELECT v, "Long ""one" FROM s.t})
	{
		sql($node, "SELECT incsync_alter_stream('s.d', jsonb_build_object('query', \$\$$query\$\$))");
		refreshes('UPDATE s.t SET v = v + 1, b = b || k WHERE id < 9; DELETE FROM s.t WHERE id = (SELECT max(id) FROM s.t)', 'incremental', $query, $query);
	}
	for my $query ('SELECT array_agg(id) FROM (SELECT * FROM (SELECT id FROM s.t ORDER BY id DESC) i) o', 'SELECT k, sum(10 / k) FROM s.t GROUP BY k HAVING k <> 0')
	{
		sql($node, "SELECT incsync_alter_stream('s.d', jsonb_build_object('query', '$query'))");
		refreshes('UPDATE s.t SET id = -id WHERE id IN (1, 2)', 'full', $query, $query);
	}
	my $spelled = 'SELECT n, count(*) FROM s.t GROUP BY n';
	sql($node, "ALTER TABLE s.t ADD n numeric DEFAULT 1.0; SELECT incsync_alter_stream('s.d', jsonb_build_object('query', '$spelled'))");
	refreshes('UPDATE s.t SET n = 1.00', 'incremental', 'an equal key that looks different', $spelled);
	for my $spelling (qw(1.000 1.0))
	{
		sql($node, "INSERT INTO s.t (id, n) VALUES (-100, $spelling); SELECT incsync_run('s.d')");
		refreshes('DELETE FROM s.t WHERE scale(n) = (SELECT scale(n) FROM s.d); UPDATE s.t SET id = -101 WHERE id = -100', 'incremental', 'the rows that looked like the stored key go', $spelled);
	}
	sql($node, 'DROP PUBLICATION everything');
};

subtest 'privileges' => sub {
	begin_case();
	my $create = "SELECT incsync_create_dynamic_table('s.mine', '$totals')";
	my $as     = sub { return join "\n", try_sql($node, $_[0], user => 'analyst') };
	sql($node, 'GRANT ALL ON SCHEMA s TO analyst');
	like($as->($create), qr/permission denied for table t/, 'the owner must be able to read');
	sql($node, 'GRANT SELECT ON s.t TO analyst');
	like($as->($create), qr/every refresh is a full one.*TRIGGER privilege/, 'and to make a trigger');
	sql($node, 'GRANT TRIGGER ON s.t TO analyst');
	like($as->("SELECT incsync_run('s.mine'); SELECT incsync_run('s.mine'); SELECT refresh FROM incsync.runs ORDER BY run_id DESC LIMIT 1"), qr/incremental/, 'then it is incremental');
	like($as->('TABLE ' . log_table()), qr/permission denied/, 'the log is closed');

	my $oid = sql($node, "SELECT 's.t'::regclass::oid");
	my $forge = sub { "CREATE TRIGGER $_[0] AFTER INSERT ON $_[1] FOR EACH ROW EXECUTE FUNCTION incsync.log_change($oid);" };
	is($as->("CREATE TABLE s.fake (id int, k int, v int); @{[ $forge->(qq(incsync_log_$oid), 's.fake'), $forge->('twice', 's.t') ]} INSERT INTO s.fake VALUES (1, 1, 1)"), "\n", 'forged triggers');
	refreshes('INSERT INTO s.t VALUES (98, 1, 0)', 'incremental', 'write nothing to it');
	sql($node, 'REVOKE SELECT ON s.t FROM analyst; INSERT INTO s.t VALUES (99, 1, 12345)');
	like($as->("SELECT incsync_run('s.mine')"), qr/permission denied/, 'an owner who may no longer read gets no changes');
	sql($node, 'GRANT SELECT ON s.t TO analyst');
	like($as->("SELECT incsync_run('s.mine'); SELECT max(sum) FROM s.mine"), qr/^12415$/m, 'nor loses any');
	sql($node, 'ALTER TABLE s.t ENABLE ROW LEVEL SECURITY');
	like($as->("SELECT incsync_run('s.mine')"), qr/row-level security/, 'policies are not passed by');
};

done_testing();
